"""The values of `--provider`."""

from enum import StrEnum
from typing import Self

from autoscaler.model.errors import InputError


class ProviderName(StrEnum):
    MCM = "mcm"
    CLUSTER_API = "clusterapi"

    @classmethod
    def parse(cls, text: str) -> Self:
        if str(text).lower() not in list(cls):
            raise InputError(f"--provider: {text!r} is not one of {', '.join(cls)}")
        return cls(text.lower())
