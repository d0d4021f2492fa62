"""The last good values of the ConfigMap's keys, as a leader stores them in the status ConfigMap for the next one.

The cluster's owner can edit that too. So they are kept as text, and are read and laid over the flags as any value is.
"""

from typing import Annotated

import msgspec

from autoscaler.model.errors import InputError

LAST_GOOD_VERSION = 1
LAST_GOOD_KEY = "shadowscale-last-good-settings"
# Only prices can be longer. A ConfigMap holds 1 MiB, and the status must still fit.
_LONGEST_STORED = 100_000


class LastGood(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = LAST_GOOD_VERSION
    values: dict[str, str] = {}
    held_sizes: dict[str, Annotated[int, msgspec.Meta(ge=0, lt=2**31)]] | None = None
    """By pool, while the cluster is held at its size. Empty until a leader has looked at the pools."""

    def to_json(self) -> str:
        values = {key: text for key, text in self.values.items() if len(text) <= _LONGEST_STORED}
        return msgspec.json.encode(msgspec.structs.replace(self, values=values)).decode()

    @staticmethod
    def from_json(text: str) -> "LastGood":
        try:
            stored = msgspec.json.decode(text, type=LastGood)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"data.{LAST_GOOD_KEY}: {error}") from None
        if stored.version > LAST_GOOD_VERSION:
            message = f"it has format version {stored.version}; this release reads up to {LAST_GOOD_VERSION}"
            raise InputError(f"data.{LAST_GOOD_KEY}: {message}")
        return stored
