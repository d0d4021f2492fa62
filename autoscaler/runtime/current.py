"""The settings that can change while the daemon runs."""

from typing import Protocol

from autoscaler.model.options import Options
from autoscaler.model.timing import Timing


class CurrentSettings(Protocol):
    """Read them from here each time. A copy that is kept would miss a change."""

    @property
    def options(self) -> Options: ...

    @property
    def timing(self) -> Timing: ...
