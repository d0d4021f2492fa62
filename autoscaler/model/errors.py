"""Every error that shadowscale raises on purpose.

ShadowscaleError
    InputError        a file, flag or object that cannot be used (exit code 2)
    ToolchainError    a Kubernetes binary is missing and cannot be fetched
    SchedulerError    the shadow scheduler died, hung or gave no verdict
    ClusterError      an API server cannot be reached or refused a request
"""


class ShadowscaleError(Exception):
    """The base of all our errors. The message is written for the user."""


class InputError(ShadowscaleError):
    """A file, flag or object cannot be used."""


class ToolchainError(ShadowscaleError):
    """A Kubernetes binary is missing and cannot be fetched."""


class SchedulerError(ShadowscaleError):
    """The shadow scheduler died, hung or gave no verdict."""


class ClusterError(ShadowscaleError):
    """An API server cannot be reached or refused a request."""
