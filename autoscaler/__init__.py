"""A node autoscaler that asks the real kube-scheduler. The names in `__all__` are its library; all else is private."""

from importlib import import_module
from typing import TYPE_CHECKING

from autoscaler.model import provider_api as _provider_api
from autoscaler.providers.clusterapi import kinds as _cluster_api
from autoscaler.providers.mcm import kinds as _mcm

# Here, so that a Snapshot knows the providers' objects whichever module is imported first.
_provider_api.REGISTERED.add(_mcm.MCM)
_provider_api.REGISTERED.add(_cluster_api.CLUSTER_API)

__all__ = [
    "Advice",
    "Catalogue",
    "ClusterError",
    "Consolidate",
    "DeviceGroup",
    "Failure",
    "InputError",
    "Machine",
    "MachineState",
    "Notice",
    "Options",
    "Plan",
    "Pool",
    "Provider",
    "Purchase",
    "Refused",
    "Replay",
    "ShadowscaleError",
    "Snapshot",
    "advise",
    "cluster_api_provider",
    "explain",
    "load",
    "load_catalogue",
    "load_prices",
    "mcm_provider",
    "observe",
    "observe_async",
    "plan",
    "plan_async",
    "replay_history",
    "save",
]

if TYPE_CHECKING:
    from autoscaler.advice.api import advise, replay_history
    from autoscaler.advice.result import Advice
    from autoscaler.library.api import (
        cluster_api_provider,
        load,
        mcm_provider,
        observe,
        observe_async,
        plan,
        plan_async,
        save,
    )
    from autoscaler.library.catalogue import load_catalogue, load_prices
    from autoscaler.library.explaining import explain
    from autoscaler.model.catalogue import Catalogue
    from autoscaler.model.devices import DeviceGroup
    from autoscaler.model.errors import ClusterError, InputError, ShadowscaleError
    from autoscaler.model.options import Consolidate, Options
    from autoscaler.model.plan import Plan, Purchase
    from autoscaler.model.pools import Machine, MachineState, Pool
    from autoscaler.model.reasons import Notice
    from autoscaler.model.snapshot import Snapshot
    from autoscaler.providers.protocol import Failure, Provider, Refused
    from autoscaler.replay.report import Replay
else:
    _MODELS = ("model.errors", "model.devices", "model.options", "model.plan", "model.pools")
    _HOMES = (*_MODELS, "providers.protocol", "library.catalogue", "library.api", "library.explaining", "advice.api")

    def __getattr__(name):
        # Every command imports this package, and most need neither the planner nor its solver.
        if name in __all__:
            for home in _HOMES:
                if hasattr(module := import_module(f"autoscaler.{home}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
