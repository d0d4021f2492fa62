"""What one MachineDeployment, its MachineSets and its Machines say at one moment.

The inventory makes this view from the cache. Each write makes its own from a fresh read, so both judge alike.
"""

import math
from collections.abc import Collection
from contextlib import suppress

from autoscaler.model import marks
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, key_of
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import parse_duration, parse_time
from autoscaler.providers.annotations import parse, read_settings
from autoscaler.providers.describing import checked_size
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.annotations import TIMER_KEYS, pool_annotations
from autoscaler.providers.mcm.index import MachineIndex, MachineView
from autoscaler.providers.mcm.status import McmStatus
from autoscaler.providers.orders import match_orders
from autoscaler.providers.state import EMPTY, Order, PoolState

# How long a healthy MCM may take to start deleting a machine that we have marked.
_REACTION_TIME = 30
_DEFAULT_CREATION_TIMEOUT = 20 * 60
# Time to withdraw an order before MCM replaces its machines, even if the leader changes just then.
_MARGIN = 60


class MachineDeploymentView:
    """Raises InputError, naming the field, for a MachineDeployment that cannot be understood."""

    def __init__(
        self,
        obj: Obj,
        index: MachineIndex,
        mcm: McmStatus,
        *,
        now: float,
        default_provision_time: float,
        closed: Collection[Order],
    ) -> None:
        """`closed` are orders that are known to have arrived in full, although the stored state still has them."""
        self.obj, self.index, self.mcm, self.now = obj, index, mcm, now
        self.name: str = obj["metadata"]["name"]
        self.body = objects.read(obj, objects.DeploymentBody)
        self.size = checked_size(self.body.spec.replicas)
        annotations = annotations_of(obj)
        self.settings = read_settings(pool_annotations(obj), TIMER_KEYS)
        self.state = (parse(annotations, marks.POOL_STATE, PoolState.from_json) or EMPTY).without(closed)
        self.stamp = parse(annotations, objects.STAMP, lambda text: parse_time(text) if text else 0.0) or 0.0
        self.trigger_entries = objects.trigger_entries(obj)
        provision_time = self.settings.max_node_provision_time or default_provision_time
        creation_timeout = self._creation_timeout()
        self.provision_time = max(provision_time, creation_timeout)
        self.join_time = _join_time(provision_time, creation_timeout)
        """How long a machine has to join."""

        self._sets = index.sets_of(key_of(obj))
        template = _rollout_fields(self.body.spec.template)
        self._current_sets = {
            name: body for name, body in self._sets.items() if _rollout_fields(body.spec.template) == template
        }
        self.machines = index.machines_of(key_of(obj))
        """Oldest first."""
        self.live = [machine for machine in self.machines if not machine.is_deleting]
        self.outdated = {machine.name for machine in self.machines if self._is_outdated(machine)}
        """Machines from an older template."""

        self.marked_for_deletion = self._find_marked()
        """Live machines that MCM has been asked to delete. There is no undoing that."""
        self.undeleted = self._find_undeleted()
        """Those of them that MCM is not going to delete. They fill a place in the size again."""
        leaving = self.marked_for_deletion - self.undeleted
        self.awaiting_deletion = [machine.name for machine in self.live if machine.name in leaving]
        """The others, oldest first: MCM has not begun to delete them, and is expected to."""
        staying = [machine for machine in self.live if machine.name not in leaving]
        self.orders = match_orders(self.state.orders, staying, self.provision_time)
        """By machine: the open order that it fills."""

    def _creation_timeout(self) -> float:
        if timeout := parse(annotations_of(self.obj), objects.CREATION_TIMEOUT, parse_duration):
            return timeout
        try:
            return parse_duration(self.body.spec.template.spec.creation_timeout or "0")
        except InputError as error:
            raise InputError(f"spec.template.spec.creationTimeout: {error}") from None

    def _is_outdated(self, machine: MachineView) -> bool:
        # After an in-place update a Machine keeps its old class, so only its MachineSet can tell.
        if machine.machine_set in self._sets:
            return machine.machine_set not in self._current_sets
        return machine.machine_class != self.body.spec.template.spec.machine_class.name

    def _find_marked(self) -> set[str]:
        listed = {*map(objects.entry_name, self.trigger_entries), *self.state.deleting}
        marked = {machine.name for machine in self.live if machine.name in listed}
        # Users can set a low priority too. It means deletion only if there is a surplus, or if MCM has set it.
        for machine in self.live:
            if machine.goes_first and (self._has_surplus or objects.MARKED in machine.annotations):
                marked.add(machine.name)
        return marked

    def _find_undeleted(self) -> set[str]:
        """A marked machine is deleted only as a surplus, unless that is forced.

        If the size went up again before MCM saw it go down, there never is a surplus, and the drained machine stays.
        We conclude that once MCM has seen the present size, and has had time to act.
        """
        if self._has_surplus or self.is_lagging or self.now < self.deletion_deadline:
            return set()
        return set(self.marked_for_deletion)

    @property
    def _has_surplus(self) -> bool:
        return len(self.live) > self.size

    @property
    def deletion_deadline(self) -> float:
        """By when MCM should have begun the last deletion that was asked for."""
        asked = max(self.stamp, self.state.deleting_since, *map(objects.entry_time, self.trigger_entries))
        return asked + _REACTION_TIME

    @property
    def forceable(self) -> list[str]:
        """Undeleted machines whose deletion has not been forced yet, which is what a time up to STAMP does."""
        entries = [entry for entry in self.trigger_entries if objects.entry_time(entry) <= self.stamp]
        return sorted(self.undeleted - set(map(objects.entry_name, entries)))

    @property
    def is_lagging(self) -> bool:
        """MCM has not yet seen the last change of the spec."""
        return bool(self.body.status.observed_generation < self.obj["metadata"].get("generation", 0))

    @property
    def is_rolling_out(self) -> bool:
        active = [name for name, body in self._sets.items() if body.spec.replicas]
        has_old_set = len(active) > 1 or any(name not in self._current_sets for name in active)
        return has_old_set or bool(self.outdated) or self.body.status.updated_replicas < self.body.status.replicas

    @property
    def frozen(self) -> Reason | None:
        """Why MCM makes no Machines for this pool."""
        if self.frozen_since is not None:
            return Reason(Code.FROZEN, f"MCM has frozen pool {self.name}")
        if any(c.type == "ReplicaFailure" and c.status == "True" for c in self.body.status.conditions):
            return Reason(Code.FROZEN, f"MCM cannot write the Machines of pool {self.name}")
        return None

    @property
    def frozen_since(self) -> float | None:
        """None if the pool is not frozen, and infinity if MCM does not say since when.

        Sometimes only the MachineSet is frozen. An old one makes no machines anyway, and does not count.
        """
        times = []
        for body in (self.body, *self._current_sets.values()):
            conditions = [c for c in body.status.conditions if c.type == "Frozen" and c.status == "True"]
            if conditions or body.metadata.labels.get("freeze") == "True":
                times.append(math.inf)
            for condition in conditions:
                with suppress(InputError):
                    times.append(parse_time(condition.last_transition_time))
        return min(times, default=None)

    @property
    def revision_history_bytes(self) -> int:
        """MCM adds to this annotation at each change of the MachineDeployment's annotations, and never trims it."""
        sets = self._current_sets.values()
        return max((len(body.metadata.annotations.get(objects.REVISION_HISTORY, "")) for body in sets), default=0)


def _join_time(provision_time: float, creation_timeout: float) -> float:
    """It ends a margin before MCM would replace the machine. `creation_timeout` is 0 if the pool states none."""
    # MCM's own default is a flag that we do not see. Whoever gave us more time than its usual value has raised both.
    timeout = creation_timeout or max(provision_time, _DEFAULT_CREATION_TIMEOUT)
    latest = timeout - min(_MARGIN, timeout / 4)
    return latest if creation_timeout else min(provision_time, latest)


def _rollout_fields(template: objects.MachineTemplate) -> object:
    """What makes MCM start a rollout when it changes."""
    labels = {key: value for key, value in template.metadata.labels.items() if key != "machine-template-hash"}
    return template.spec.machine_class.name, labels, template.metadata.annotations
