"""Reads all pools from a snapshot, and keeps them up to date as that changes.

The daemon asks for the inventory at every step, on the event loop. So a pool is read again only if one of its own
objects has changed, or one of its timeouts has ended. What is left for each change is a short pass over the pools.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from autoscaler.model import kinds
from autoscaler.model.clock import NEVER
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Kind, Obj, get_path
from autoscaler.model.nodes import Node
from autoscaler.model.options import Options
from autoscaler.model.pools import Pool
from autoscaler.model.reasons import Notice
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.annotations import PARSERS
from autoscaler.providers.backoff import apply_backoff, backoff_end
from autoscaler.providers.clones import as_clone, to_update
from autoscaler.providers.describing import keep_if_equal, missing_pools
from autoscaler.providers.mcm import clones
from autoscaler.providers.mcm.annotations import pool_annotations
from autoscaler.providers.mcm.borrowed_limits import with_autoscalers_limits
from autoscaler.providers.mcm.deployment import MachineDeploymentView
from autoscaler.providers.mcm.index import MachineIndex
from autoscaler.providers.mcm.kinds import MACHINE, MACHINE_CLASS, MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.mcm.machines import next_timeout
from autoscaler.providers.mcm.operator_terms import with_operator_terms
from autoscaler.providers.mcm.pools import PoolHints, describe_pool, describe_status, read_hints
from autoscaler.providers.mcm.status import McmStatus, read_mcm_status
from autoscaler.providers.on_demand import PoolsOnDemand
from autoscaler.providers.prices import price_warnings, scale_estimates
from autoscaler.providers.protocol import Inventory, PoolStatus
from autoscaler.providers.state import Order, ProviderSettings

_NO_MACHINES = "no Machines were read, so all its replicas count as on their way; include the Machine objects"


class _PoolInputs(NamedTuple):
    """All that a pool is read from, besides the time and what the MachineIndex holds."""

    deployment: Obj
    machine_class: Obj | None
    mcm: McmStatus
    hints: PoolHints
    closed: frozenset[Order]
    lags_behind_pattern: bool


@dataclass(frozen=True)
class _UsablePool:
    inputs: _PoolInputs
    view: MachineDeploymentView
    pool: Pool
    """An estimated price is not yet scaled to the other pools' prices."""
    status: PoolStatus
    valid_until: float


@dataclass(frozen=True)
class _UnusablePool:
    inputs: _PoolInputs
    cause: str
    valid_until: float = NEVER


def read_pools(snapshot: Snapshot, options: Options) -> tuple[list[Pool], list[Notice]]:
    inventory = InventoryReader(snapshot, options, ProviderSettings()).read(snapshot.taken_at)
    return inventory.for_planner(), list(inventory.warnings)


class InventoryReader:
    def __init__(
        self, snapshot: Snapshot, options: Options, settings: ProviderSettings, on_demand: PoolsOnDemand | None = None
    ) -> None:
        """If the snapshot changes, `notice` must be told of each change as it happens."""
        self.views: dict[str, MachineDeploymentView] = {}
        """By name: what the pools of the last `read` were made from."""
        self.clones_to_update: dict[str, str] = {}
        """With their patterns."""
        self.has_unused_templates = False
        self._snapshot, self._given, self._settings = snapshot, options, settings
        self._options, self._limits_notices = with_autoscalers_limits(snapshot, options)
        self._on_demand, self._failures_seen = on_demand or PoolsOnDemand(), 0
        self._index, self._hints = MachineIndex(snapshot), read_hints(snapshot)
        self._closed: dict[str, frozenset[Order]] = {}
        self._pools: dict[str, _UsablePool | _UnusablePool] = {}
        """By the `namespace/name` of the MachineDeployment, as is the next."""
        self._changed: set[str] = set()
        """Pools whose MachineSets, Machines or Nodes have changed."""
        self._inputs_changed = True
        self._inventory = Inventory(pools={}, status={}, valid_until=NEVER)
        self._read_at = 0.0

    def notice(self, kind: Kind, key: str, old: object, new: object) -> None:
        """`old` and `new` are as the snapshot holds them, or None."""
        if kind is kinds.NODE and isinstance(old, Node | None) and isinstance(new, Node | None):
            self._changed |= self._index.node_changed(key, old, new)
        elif kind is MACHINE and isinstance(old, dict | None) and isinstance(new, dict | None):
            self._changed |= self._index.machine_changed(key, old, new)
        elif kind is MACHINE_SET and isinstance(old, dict | None) and isinstance(new, dict | None):
            self._changed |= self._index.set_changed(key, old, new)
        elif kind in (MACHINE_DEPLOYMENT, MACHINE_CLASS, kinds.DEPLOYMENT, kinds.SETTINGS_MAP):
            self._inputs_changed = True
        elif kind in (kinds.DAEMON_SET, kinds.CONFIG_MAP) and (hints := read_hints(self._snapshot)) != self._hints:
            self._hints, self._inputs_changed = hints, True

    def reconfigure(self, options: Options) -> None:
        self._given, self._inputs_changed = options, True

    def set_closed_orders(self, pool: str, orders: frozenset[Order]) -> None:
        """These orders have arrived in full, and are left out of the pool's state."""
        self._inputs_changed = True
        if orders:
            self._closed[pool] = orders
        else:
            self._closed.pop(pool, None)

    def read(self, now: float) -> Inventory:
        """Whatever is equal to the last answer is also the same object: a Pool, a PoolStatus, or the whole."""
        if now < self._read_at:  # The clock was set back, so timeouts that had ended may be running again.
            self._changed.update(self._pools)
        if self._failures_seen != self._on_demand.failures:
            self._failures_seen, self._inputs_changed = self._on_demand.failures, True
        if self._inputs_changed:
            options, self._limits_notices = with_autoscalers_limits(self._snapshot, self._given)
            if options != self._options:
                self._options = options
                self._changed.update(self._pools)
        if self._changed or self._inputs_changed or now >= self._inventory.valid_until:
            self._inventory = keep_if_equal(self._inventory, self._read_all(now))
            self._changed, self._inputs_changed, self._read_at = set(), False, now
        return self._inventory

    def _read_all(self, now: float) -> Inventory:
        known: dict[str, _UsablePool | _UnusablePool] = {}
        usable: dict[str, _UsablePool] = {}
        warnings = [*self._hints.warnings, *self._limits_notices]
        for key, obj in sorted(self._snapshot.of(MACHINE_DEPLOYMENT).items()):
            name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
            try:
                if not self._is_managed(obj):
                    continue
                if name in usable:
                    raise InputError(f"metadata.namespace: {namespace} is the second to have this name")
                entry = known[key] = self._up_to_date(key, obj, now)
                if isinstance(entry, _UnusablePool):
                    raise InputError(entry.cause)
                usable[name] = entry
                warnings += self._pool_warnings(entry.view)
            except InputError as error:
                warnings.append(Notice(f"MachineDeployment {name}", f"pool {name} is left alone: {error}"))
        self._pools, self.views = known, {name: entry.view for name, entry in usable.items()}
        pools = scale_estimates([entry.pool for entry in usable.values()])
        pools = with_operator_terms(pools, self._snapshot, self._options)
        deployments = self._snapshot.of(MACHINE_DEPLOYMENT).values()
        taken = {obj["metadata"]["name"] for obj in deployments}
        refusals = dict.fromkeys(usable if clones.is_gardeners(deployments) else (), clones.UNDER_GARDENER)
        offered = self._on_demand.read({pool.name: pool for pool in pools}, self._options, now, taken, refusals)
        is_outdated = partial(clones.is_outdated, snapshot=self._snapshot)
        self.clones_to_update = dict(to_update(deployments, self.views, self._options, is_outdated, clones.would_roll))
        self.has_unused_templates = bool(clones.unused_classes(self._snapshot))
        return Inventory(
            pools={name: keep_if_equal(self._inventory.pools.get(name), pool) for name, pool in offered.pools.items()},
            status={name: entry.status for name, entry in usable.items()},
            warnings=[*warnings, *self._option_warnings(pools), *offered.notices],
            valid_until=min([self._on_demand.next_change(now), *(entry.valid_until for entry in usable.values())]),
            offers=offered.offers,
            needs_tidying=bool(self.clones_to_update) or self.has_unused_templates,
        )

    def _is_managed(self, deployment: Obj) -> bool:
        """Raises InputError if it has settings of ours, but not the one that makes it a pool."""
        meta, annotations = deployment["metadata"], pool_annotations(deployment)
        if "deletionTimestamp" in meta:
            return False
        if meta["name"] in self._options.pool_limits or PREFIX + "max-size" in annotations:
            return True
        if any(key in PARSERS for key in annotations):
            raise InputError(f"annotation {PREFIX}max-size: missing")
        return False

    def _up_to_date(self, key: str, deployment: Obj, now: float) -> _UsablePool | _UnusablePool:
        meta = deployment["metadata"]
        class_name = clones.class_name_of(deployment)
        inputs = _PoolInputs(
            deployment=deployment,
            machine_class=self._snapshot.of(MACHINE_CLASS).get(f"{meta['namespace']}/{class_name}"),
            mcm=read_mcm_status(self._snapshot, meta["namespace"], self._settings.mcm_version),
            hints=self._hints,
            closed=self._closed.get(meta["name"], frozenset()),
            lags_behind_pattern=clones.is_outdated(deployment, self._snapshot),
        )
        last = self._pools.get(key)
        if last and key not in self._changed and now < last.valid_until and inputs == last.inputs:
            return last
        try:
            return self._read_pool(inputs, last, now)
        except InputError as error:
            return _UnusablePool(inputs, str(error))

    def _read_pool(self, inputs: _PoolInputs, last: _UsablePool | _UnusablePool | None, now: float) -> _UsablePool:
        view = MachineDeploymentView(
            inputs.deployment,
            self._index,
            inputs.mcm,
            now=now,
            default_provision_time=self._settings.provision_time,
            closed=inputs.closed,
        )
        status = describe_status(view)
        pool = describe_pool(view, status, inputs.machine_class, inputs.hints, self._options)
        pool, status = as_clone(pool, status, inputs.deployment, is_outdated=inputs.lags_behind_pattern)
        pool, status = apply_backoff(pool, status, now)
        if isinstance(last, _UsablePool):
            pool, status = keep_if_equal(last.pool, pool), keep_if_equal(last.status, status)
        return _UsablePool(inputs, view, pool, status, min(next_timeout(view), backoff_end(view.state, now)))

    def _pool_warnings(self, view: MachineDeploymentView) -> list[Notice]:
        texts = [f"Machine {name} was named for deletion, but MCM has kept it" for name in sorted(view.undeleted)]
        if view.body.status.replicas and view.size and not self._snapshot.of(MACHINE):
            texts.append(_NO_MACHINES)
        return [Notice(f"MachineDeployment {view.name}", f"pool {view.name}: {text}") for text in texts]

    def _option_warnings(self, pools: list[Pool]) -> Iterator[Notice]:
        present = {obj["metadata"]["name"] for obj in self._snapshot.of(MACHINE_DEPLOYMENT).values()}
        yield from missing_pools(self._options, present)
        classes = self._snapshot.of(MACHINE_CLASS).values()
        instance_types = {str(get_path(obj, "nodeTemplate", "instanceType")) for obj in classes}
        yield from price_warnings(pools, self._options.prices, instance_types, MACHINE_CLASS.name)
