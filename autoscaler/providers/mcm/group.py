"""One MachineDeployment with its MachineSets and Machines: what each machine is doing, and what MCM would do next.

Planning and the guarded writes both ask this module, the one from a cache and the other from a fresh read.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, annotations_of, controller_of, labels_of
from autoscaler.model.pools import Machine, MachineState
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_duration, parse_duration, parse_time
from autoscaler.providers.clock import Timeouts
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.annotations import parse, read_annotations
from autoscaler.providers.mcm.manager import read_manager
from autoscaler.providers.mcm.objects import GroupBody, MachineBody
from autoscaler.providers.protocol import Failure
from autoscaler.providers.state import EMPTY, Order, PoolState, ProviderSettings

# MCM tries these again within seconds, so they count only if they last.
_PASSING_ERRORS = ("Unknown", "DeadlineExceeded", "Aborted", "Unavailable", "Uninitialized")
_PASSING_TIME = 60
# How long a healthy MCM may take to start deleting a machine that was named to it.
_REACTION_TIME = 30
MOST_MACHINES = 50_000
"""Ten times what Kubernetes supports. A larger size is a typing error, and planning for it would never end."""


@dataclass
class Member:
    """A Machine object, read."""

    obj: Obj
    body: MachineBody
    outdated: bool
    named: bool = False
    """Listed or marked for deletion. There is no undoing that."""
    order: Order | None = None

    def __post_init__(self) -> None:
        meta = self.obj["metadata"]
        self.name: str = meta["name"]
        self.created = parse_time(meta["creationTimestamp"]) if "creationTimestamp" in meta else 0.0
        self.phase = self.body.status.current_status.phase
        self.deleting = "deletionTimestamp" in meta or self.phase == "Terminating"
        self.annotations = annotations_of(self.obj)
        self.goes_first = bool(re.fullmatch(r"-\d+|[01]", self.annotations.get(objects.PRIORITY, "")))


class Family:
    """MachineSets and Machines by the key of their MachineDeployment, and Nodes by what links them to a Machine."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.sets: defaultdict[str, list[Obj]] = defaultdict(list)
        self.machines: defaultdict[str, list[Obj]] = defaultdict(list)
        self.nodes = snapshot.of(kinds.NODE)
        owners = {key: _owner(obj) for key, obj in snapshot.of(kinds.MACHINE_SET).items()}
        for key, obj in snapshot.of(kinds.MACHINE_SET).items():
            self.sets[owners[key]].append(obj)
        for obj in snapshot.of(kinds.MACHINE).values():
            by_label = f"{obj['metadata']['namespace']}/{labels_of(obj).get('name')}"
            self.machines[owners.get(_owner(obj)) or by_label].append(obj)
        self._links: dict[str, str] = {}

    def node_of(self, member: Member) -> str:
        if name := labels_of(member.obj).get("node"):
            return name
        if not self._links:
            for name, node in self.nodes.items():
                self._links[labels_of(node).get("node.gardener.cloud/machine-name", "")] = name
                self._links["/" + kinds.get_path(node, "spec", "providerID", default="").rpartition("/")[2]] = name
        instance = member.body.spec.provider_id.rpartition("/")[2]
        return self._links.get(member.name) or (instance and self._links.get("/" + instance)) or ""


def _owner(obj: Obj) -> str:
    owner = controller_of(obj)
    return f"{obj['metadata']['namespace']}/{owner.get('name')}" if owner else ""


def _identity(template: objects.Template) -> object:
    """What makes MCM start a rollout when it changes."""
    labels = {key: value for key, value in template.metadata.labels.items() if key != "machine-template-hash"}
    return template.spec.machine_class.name, labels, template.metadata.annotations


def _read(obj: Obj, body: type[objects.Body]) -> objects.Body:
    try:
        return objects.read(obj, body)
    except InputError as error:
        raise InputError(f"{obj['kind']} {obj['metadata']['name']}: {error}") from None


class Group:
    """Raises InputError, naming the field, for a MachineDeployment that cannot be understood."""

    def __init__(
        self,
        obj: Obj,
        snapshot: Snapshot,
        family: Family,
        terms: ProviderSettings,
        clock: Timeouts,
        closed: Collection[Order] = (),
    ) -> None:
        """`closed` are orders that are known to have arrived in full, although the stored state still has them."""
        self.obj, self._family, self._clock = obj, family, clock
        self.name: str = obj["metadata"]["name"]
        self.body = objects.read(obj, GroupBody)
        self.size = self.body.spec.replicas
        if self.size < 0:
            raise InputError(f"spec.replicas: {self.size} is negative")
        if self.size > MOST_MACHINES:
            raise InputError(f"spec.replicas: {self.size} is above the limit of {MOST_MACHINES}")
        annotations = annotations_of(obj)
        self.settings = read_annotations(annotations)
        self.ledger: PoolState = (parse(annotations, objects.STATE, PoolState.from_json) or EMPTY).without(closed)
        self.stamp: float = parse(annotations, objects.STAMP, lambda text: parse_time(text) if text else 0) or 0.0
        self.entries = [entry for entry in annotations.get(objects.TRIGGER, "").split(",") if entry]
        self.manager = read_manager(snapshot, obj["metadata"]["namespace"], terms.mcm_version)
        self.provision_time = max(
            self.settings.get("max-node-provision-time") or terms.provision_time, self._patience()
        )
        self._sets = {s["metadata"]["name"]: _read(s, GroupBody) for s in family.sets[kinds.key_of(obj)]}
        self.members = sorted(map(self._member, family.machines[kinds.key_of(obj)]), key=lambda m: (m.created, m.name))
        self.live = [member for member in self.members if not member.deleting]
        self._find_named()
        self._find_orders()
        self.failures = [failure for member in self.live if (failure := self._failure(member))]

    def _patience(self) -> float:
        """How long MCM was told to wait for a machine. We never give up sooner."""
        if timeout := parse(annotations_of(self.obj), objects.CREATION_TIMEOUT, parse_duration):
            return float(timeout)
        try:
            return parse_duration(self.body.spec.template.spec.creation_timeout or "0")
        except InputError as error:
            raise InputError(f"spec.template.spec.creationTimeout: {error}") from None

    def _member(self, obj: Obj) -> Member:
        body, template = _read(obj, MachineBody), self.body.spec.template
        owner = self._sets.get((controller_of(obj) or {}).get("name", ""))
        if owner:  # After an in-place update a Machine keeps its old class, so only its MachineSet can tell.
            return Member(obj, body, outdated=_identity(owner.spec.template) != _identity(template))
        return Member(obj, body, outdated=body.spec.machine_class != template.spec.machine_class)

    def _find_named(self) -> None:
        listed = {*map(objects.entry_name, self.entries), *self.ledger.deleting}
        surplus = len(self.live) > self.size
        for member in self.live:
            marked = member.goes_first and (surplus or objects.MARKED in member.annotations)
            member.named = marked or member.name in listed
        self.named = [member for member in self.live if member.named]
        # Some releases delete only a surplus. If the size went up again before MCM saw it go down, there is none.
        spared = self.named and not surplus and not self.lagging and self._overdue_deletion()
        self.stranded = {member.name for member in self.named} if spared else set()

    def _overdue_deletion(self) -> bool:
        asked = max(self.stamp, self.ledger.deleting_since, *map(objects.entry_time, self.entries))
        return self._clock.passed(asked + _REACTION_TIME)

    @property
    def spared(self) -> list[str]:
        """Stranded machines that MCM has only been asked to delete as a surplus, and could be told to delete anyway."""
        insisted = {objects.entry_name(entry) for entry in self.entries if objects.entry_time(entry) <= self.stamp}
        return sorted(self.stranded - insisted)

    def _find_orders(self) -> None:
        """Machines fill the orders in turn. One that MCM made in place of a failed one joins the latest order."""
        room = {order: order.count for order in self.ledger.orders}
        for member in sorted(self.live, key=lambda member: objects.BOUGHT_BY not in member.annotations) if room else ():
            plan = member.annotations.get(objects.BOUGHT_BY)
            orders = [order for order in room if (plan == order.plan if plan else self._may_fill(member, order))]
            if orders and (not member.named or member.name in self.stranded):
                member.order = next((order for order in orders if room[order] > 0), orders[-1])
                room[member.order] -= 1

    def _may_fill(self, member: Member, order: Order) -> bool:
        """A machine that is made long after the order is a repair, or MCM or the whole cluster was asleep."""
        in_time = order.newest <= member.created <= order.at + 2 * self.provision_time
        return in_time and member.name not in order.twins

    def _deadline(self, member: Member) -> float:
        """The order is timed, not the machine: MCM replaces an overdue machine by a new one, for ever."""
        start = member.order.at if member.order else member.created
        return max(start + self.provision_time, member.created + self.provision_time / 4)

    def _failure(self, member: Member) -> Failure | None:
        last = member.body.status.last_operation
        code, message = last.error_code or "CreateFailed", last.description or f"Machine {member.name} failed"
        if member.named:
            return None
        if member.phase == "Failed":
            failed = last.type == "Create" and not self._preserved(member)
        elif member.phase == "CrashLoopBackOff":
            failed = code not in _PASSING_ERRORS or self._clock.passed(member.created + _PASSING_TIME)
        else:
            failed = (
                member.phase in ("", "Pending") and not self.manager.down and self._clock.passed(self._deadline(member))
            )
            code, message = "Timeout", f"Machine {member.name} did not join in {format_duration(self.provision_time)}"
        return Failure(pool=self.name, machine=member.name, code=code, message=message) if failed else None

    def _preserved(self, member: Member) -> bool:
        node = self._family.nodes.get(self._family.node_of(member))
        wish = (annotations_of(node) if node else {}).get(objects.PRESERVE) or member.annotations.get(objects.PRESERVE)
        return bool(member.body.status.current_status.preserve_expiry_time) or wish in ("now", "auto-preserved")

    def _state(self, member: Member, node: str, failing: set[str]) -> MachineState:
        if member.name in self.stranded:
            return MachineState.FAILED
        if member.deleting or member.named:
            return MachineState.LEAVING
        if member.phase == "Failed":
            return MachineState.FAILED
        if member.name in failing:
            return MachineState.FAILING
        if member.phase in ("", "Pending", "CrashLoopBackOff"):
            return MachineState.ARRIVING
        if member.phase not in ("Running", "Available"):
            return MachineState.UNHEALTHY
        # Machines and Nodes come from different watches, so the Node may be a moment behind.
        unseen = node not in self._family.nodes and not self._clock.passed(self._deadline(member))
        return MachineState.ARRIVING if unseen else MachineState.RUNNING

    def _keep(self, member: Member, first: Member | None) -> Reason | None:
        if self._preserved(member):
            why = f"Machine {member.name} is preserved, so MCM would delete another in its place"
        elif member.phase == "Failed":
            why = f"Machine {member.name} has failed; MCM replaces it and ignores requests to delete it"
        elif member.phase.startswith("InPlaceUpdat"):
            return Reason(Code.ROLLOUT, f"Machine {member.name} is being updated in place")
        elif first and not member.goes_first and not member.named:
            why = f"MCM would delete Machine {first.name} instead, which is first in line by its {objects.PRIORITY}"
        else:
            return None
        return Reason(Code.CANNOT_TARGET, why)

    def machines(self) -> list[Machine]:
        first = next((m for m in self.live if m.name in self.stranded or (m.goes_first and not m.named)), None)
        failing = {failure.machine for failure in self.failures}
        machines = [
            Machine(
                name=member.name,
                uid=member.obj["metadata"].get("uid", ""),
                node=(node := self._family.node_of(member)),
                state=self._state(member, node, failing),
                created=member.created,
                outdated=member.outdated,
                keep=self._keep(member, first),
            )
            for member in self.members
        ]
        if self._frozen and self._clock.passed(self.ledger.grown + self.provision_time):
            # A frozen pool makes no Machines, so nothing else would say that the missing ones are not coming.
            missing = self.size - sum(machine.state is not MachineState.LEAVING for machine in machines)
            machines += [Machine(name="", state=MachineState.FAILED, keep=self._frozen)] * missing
        return machines

    @property
    def lagging(self) -> bool:
        return bool(self.body.status.observed_generation < self.obj["metadata"].get("generation", 0))

    @property
    def awaited(self) -> list[str]:
        """Machines that MCM has been asked to delete and has not begun to."""
        return [member.name for member in self.named if member.name not in self.stranded]

    @property
    def _frozen(self) -> Reason | None:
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
        for body in (self.body, *self._current_sets):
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
        histories = (body.metadata.annotations.get(objects.REVISION_HISTORY, "") for body in self._current_sets)
        return max(map(len, histories), default=0)

    @property
    def _current_sets(self) -> list[GroupBody]:
        current = _identity(self.body.spec.template)
        return [body for body in self._sets.values() if _identity(body.spec.template) == current]

    @property
    def _rollout(self) -> Reason | None:
        current = _identity(self.body.spec.template)
        active = [_identity(body.spec.template) for body in self._sets.values() if body.spec.replicas]
        if (
            self.body.status.updated_replicas < self.body.status.replicas
            or any(member.outdated for member in self.members)
            or active not in ([], [current])
        ):
            return Reason(Code.ROLLOUT, f"pool {self.name} is being updated; MCM would pick the machine to delete")
        return None

    def _paused(self, direction: str) -> Reason | None:
        if self.settings.get("paused") in ("true", direction):
            return Reason(Code.PAUSED, f"pool {self.name} has {kinds.PREFIX}paused={self.settings['paused']}")
        return None

    def no_growth(self) -> Reason | None:
        return self._paused("scale-up") or self.manager.down or self._frozen or self._busy

    @property
    def grows_when_thawed(self) -> bool:
        backed_off = self.failures or (self.ledger.backoff and not self._clock.passed(self.ledger.backoff.until))
        return not (self._paused("scale-up") or self.manager.down or self._busy or backed_off)

    @property
    def _busy(self) -> Reason | None:
        if self.body.spec.strategy.type == "InPlaceUpdate" and self._rollout:
            return Reason(Code.ROLLOUT, f"pool {self.name} is being updated in place, which a new machine would stall")
        if self.awaited and self._overdue_deletion():
            return Reason(Code.PROVIDER_DOWN, f"MCM has not begun to delete Machine {self.awaited[0]}")
        return None

    def no_shrink(self, *, withdrawing: bool = False, patient: bool = False) -> Reason | None:
        """Withdrawing takes back machines that never came. That can only help a frozen pool, and is no scale-down.

        The `patient` overlook that MCM is a step behind, as it is for a moment after each change of size.
        """
        stopped = self._paused("true") if withdrawing else self._paused("scale-down") or self._frozen
        if reason := stopped or self.manager.down or self.manager.too_old or self._rollout:
            return reason
        if self.lagging and not patient:
            return Reason(Code.PROVIDER_DOWN, f"MCM has not yet seen the last change to pool {self.name}")
        return None

    def names_by_priority(self, victims: Collection[str]) -> bool:
        """Whether to leave the victims out of TRIGGER, and let their priority alone put them first among the surplus.

        That makes no throw-away machine on any release. It needs the victims to be the only ones of that priority.
        """
        rivals = any(
            m.annotations.get(objects.PRIORITY) == objects.NEXT_IN_LINE for m in self.live if m.name not in victims
        )
        return self.manager.may_delete_early and not rivals and not self.stranded

    def removable(self) -> int:
        """How many more machines may be leaving at once. MCM freezes a pool that is maxSurge + 2 over its size."""
        strategy = self.body.spec.strategy
        surge = (strategy.in_place_update if strategy.type == "InPlaceUpdate" else strategy.rolling_update).max_surge
        if isinstance(surge, str):
            percent = re.fullmatch(r"(\d{1,9})%", surge)
            surge = math.floor(int(percent[1]) * self.size / (100 + int(percent[1]))) if percent else 0
        return max(0, surge + 1 - max(0, len(self.members) - self.size))
