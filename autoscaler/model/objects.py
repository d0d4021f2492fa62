"""What workloads, budgets, claims and quotas have in common: each is a typed value over one namespaced object."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Kind, Obj, annotations_of, key_as_written, key_of, labels_of


class TypedObject(msgspec.Struct, frozen=True, gc=False):
    """Fields hold what had to be worked out. Properties read what `obj` holds already, and so take no memory."""

    obj: Obj
    """The trimmed object, for the scheduler and for snapshot files."""

    @property
    def name(self) -> str:
        return str(self.obj["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.obj["metadata"]["namespace"])

    @property
    def key(self) -> str:
        return key_of(self.obj)

    @property
    def uid(self) -> str:
        """Empty for a manifest that has met no API server."""
        return str(self.obj["metadata"].get("uid", ""))

    @property
    def generation(self) -> int:
        return int(self.obj["metadata"].get("generation", 0))

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.obj)

    @property
    def annotations(self) -> dict[str, str]:
        return annotations_of(self.obj)

    @property
    def is_deleting(self) -> bool:
        return "deletionTimestamp" in self.obj["metadata"]


@contextmanager
def naming(kind: Kind, obj: Obj) -> Iterator[None]:
    """Put the object's kind and name before the field and cause of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{kind.name} {key_as_written(kind, obj)}: {error}") from None
