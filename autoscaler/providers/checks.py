"""What `shadowscale doctor` asks of a provider, and the form in which every check answers."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from autoscaler.model.kinds import Kind, Obj
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.provider_api import ProviderApi
from autoscaler.model.reasons import Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.protocol import Inventory


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    """A problem stops the autoscaler or a pool. A warning costs a feature, or makes plans less exact."""
    text: str
    remedy: str = ""


class Permission(NamedTuple):
    """One that the provider needs in the machines' namespace, beyond watching its kinds."""

    verbs: str
    kind: Kind
    feature: str
    """What is off without it."""
    vital: bool = False
    remedy: str = ""


class ProviderChecks(Protocol):
    @property
    def api(self) -> ProviderApi: ...

    @property
    def permissions(self) -> Sequence[Permission]: ...

    @property
    def template_kind(self) -> str:
        """The kind of object that declares a pool's machine type."""

    @property
    def pool_annotation_keys(self) -> Collection[str]:
        """The annotations that configure a pool."""

    def pool_annotations(self, pool: Obj) -> Mapping[str, str]:
        """All that a user has put on the object of a pool."""

    def is_own_annotation(self, key: str) -> bool:
        """Whether the provider writes it, so that it is no misspelling, however like one of ours it looks."""

    def check_provider(self, snapshot: Snapshot, namespace: str) -> Iterator[Finding]:
        """Whether it runs, and can do all that we ask of it."""

    def check_pools(self, snapshot: Snapshot, options: Options) -> tuple[Inventory, Iterable[Finding]]:
        """The pools, and what keeps any of them from growing or shrinking."""


def obstacles_of(pool: Pool, no_drain: Reason | None) -> Iterator[Finding]:
    for verb, reason in (("grow", pool.no_growth), ("shrink", no_drain)):
        if reason:
            remedy = f"If that is not meant to be so or does not pass, look at {pool.object_name}."
            yield Finding("warning", f"pool {pool.name} cannot {verb}: {reason.message}", remedy)
