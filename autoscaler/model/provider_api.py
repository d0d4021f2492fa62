"""How a provider shows in a cluster: its kinds of object, and its marks on those of Kubernetes.

The daemon is given the one `ProviderApi` that it runs with. A file does not say whose cluster it is from, so whatever
reads files goes by all that are `REGISTERED`. Their kinds and keys lie in their own domains, and so never clash.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from autoscaler.model.conventions import Conventions
from autoscaler.model.kinds import Kind, register_family, register_kind


@dataclass(frozen=True, kw_only=True)
class ProviderApi:
    name: str
    """As messages call it."""
    conventions: Conventions = field(default_factory=Conventions)
    kinds: tuple[Kind, ...] = ()
    """What is watched in the machines' namespace of the control cluster."""
    optional_kinds: Mapping[Kind, str] = field(default_factory=dict)
    """Watched there too if the server has them and the role allows. With each, what is off without it."""
    families: Mapping[str, Callable[[str], Kind | None]] = field(default_factory=dict)
    """By API group, as `register_family` takes them."""
    pool_kind: Kind | None = None
    """The one among them that is a pool. It has the pool's name, and its size in `spec.replicas`."""
    machine_kind: Kind | None = None
    annotation_domains: tuple[str, ...] = ()
    """A snapshot keeps the annotations in these domains, on objects of any kind."""
    controller: str = ""
    """The Deployment in that namespace which runs the provider, if there is one to watch."""


@dataclass
class Registry:
    apis: list[ProviderApi] = field(default_factory=list)
    conventions: Conventions = field(default_factory=Conventions)
    annotation_domains: tuple[str, ...] = ()
    """Both are those of all the providers together."""

    def add(self, api: ProviderApi) -> None:
        self.apis.append(api)
        self.conventions |= api.conventions
        self.annotation_domains += api.annotation_domains
        for kind in (*api.kinds, *api.optional_kinds):
            register_kind(kind)
        for group, describe in api.families.items():
            register_family(group, describe)


REGISTERED = Registry()
"""The providers that this release comes with. `autoscaler/__init__.py` adds them, so they are always there."""
