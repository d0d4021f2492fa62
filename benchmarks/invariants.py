"""What must hold whatever happens to the cluster. The soak and the week both check it.

The checks read the sandbox's own objects, and never ask the daemon what it believes.
"""

import asyncio
import json
import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping

from autoscaler.model.kinds import Obj, annotations_of, controller_of, get_path, key_of, labels_of
from autoscaler.model.marks import SURPLUS_TAINTS, TAINTED
from autoscaler.model.nodes import taints_of
from autoscaler.model.times import format_time
from autoscaler.sandbox.mcm.terms import PRIORITY, TRIGGER, allowance, phase_of, replicas_of
from autoscaler.sandbox.pods import workload_on
from autoscaler.sandbox.sandbox import Sandbox
from autoscaler.sandbox.waiting import eventually
from autoscaler.sandbox.world import owner_name
from autoscaler.virtual.loop import running_clock
from autoscaler.virtual.objects import is_deleting, name_of

PROTECTED_APP = "precious"
GUARDED_APP, GUARDED_MINIMUM = "guarded", 2

_STATE = "shadowscale.dev/state"
# A MachineSet fills a gap at its next pass. A machine that comes this much later has another cause, such as a rollout.
_AFTERMATH = 600.0
_NEVER_JOINED = ("", "Pending", "CrashLoopBackOff")
_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler", "shadowscale-")
_MARKS = [
    f"shadowscale.dev/{name}"
    for name in ("awaiting-pods", "held-until", "tainted", "former-priority", "unneeded-since", "moving")
]


def leftovers(sandbox: Sandbox) -> list[str]:
    """The taints, nominations and marks of work in progress, on whatever is not being deleted."""
    found = [f"nomination of {key_of(pod)}" for pod in sandbox.pods() if _is_nominated(pod)]
    found += [
        f"detached pod {key_of(pod)}" for pod in sandbox.pods() if "shadowscale.dev/detached" in annotations_of(pod)
    ]
    for machine in sandbox.machines():
        node = sandbox.world.node_of(machine)
        if not is_deleting(machine):
            marks = [key for obj in (machine, node or machine) for key in annotations_of(obj) if key in _MARKS]
            taints = [taint["key"] for taint in taints_of(node or {}) if any(map(taint["key"].count, _TAINTS))]
            if is_surplus(taints) and TAINTED in marks:
                marks.remove(TAINTED)
            else:
                marks += taints
            marks += [PRIORITY] if annotations_of(machine).get(PRIORITY, "3") != "3" else []
            found += [f"{mark} on {name_of(machine)}" for mark in marks]
    return found + [f"the replacement of {name_of(pool)}" for pool in sandbox.world.pools.all() if is_replacing(pool)]


def is_surplus(taints: Collection[str]) -> bool:
    """Whether these taints of ours only leave a node to run empty. That may last for ever."""
    return bool(taints) and set(taints) == set(SURPLUS_TAINTS[: len(taints)])


def pending_pods(sandbox: Sandbox) -> list[Obj]:
    """Those without a node, daemons aside."""
    return [pod for pod in sandbox.world.pods.under("") if (controller_of(pod) or {}).get("kind") != "DaemonSet"]


def _is_nominated(pod: Obj) -> bool:
    return bool(get_path(pod, "status", "nominatedNodeName")) and not get_path(pod, "spec", "nodeName")


def is_replacing(pool: Obj) -> bool:
    return '"replacement"' in annotations_of(pool).get(_STATE, "")


class Invariants:
    def __init__(self, sandbox: Sandbox, staleness: float) -> None:
        """`staleness` is how many seconds old the daemon's view may be, when it is frozen or its watch is silent."""
        self.broken: list[str] = []
        self.frozen_by_hand: set[str] = set()
        """The pools whose freeze is the scenario's doing."""
        self.prepaid: dict[str, int] = {}
        """By pool. While it has no more machines than that, they may be empty."""
        self.requested_pods = 0
        """Those that a ProvisioningRequest asks room for. They wait like pending ones."""
        self._sandbox, self._world, self._staleness = sandbox, sandbox.world, staleness
        self._time = asyncio.get_running_loop().time
        self._pending = deque([(self._time(), 0)])
        """When the number of pending pods changed, and to what."""
        self._sizes = sandbox.sizes()
        self._seen = dict.fromkeys(("created", "deleted", "evictions", "freezes"), 0)
        self._made_after_a_removal: set[str] = set()
        self._shrunk_by_us: dict[str, bool] = {}
        """By pool: whether its latest deletion was the daemon's."""
        self._deleted_at: dict[str, float] = {}
        """By pool: when that deletion began."""
        self._surge_then: dict[str, int] = {}
        """By pool: its maxSurge at that deletion."""
        self._named: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        """By pool: the machines that the daemon has named for deletion, and whether each was withdrawn."""
        self._withdrew_last: dict[str, bool] = {}
        """By pool: whether the latest patch that named machines was a withdrawal during a backoff."""

    def watch(self) -> None:
        """Call it once the guarded pods run."""
        self._sizes = self._sandbox.sizes()
        self._world.pods.listeners += [self._count_pending, self._check_budget, self._check_evictions]
        self._world.pools.listeners += [self._check_purchase, self._note_named]
        self._world.machines.listeners += [self._check_deletions, self._check_throw_away]
        self._world.sets.listeners.append(self._check_freezes)

    def report(self, problem: str) -> None:
        self.broken.append(f"{format_time(running_clock().now())} {problem}")

    def _new(self, records: str) -> list:
        """What the sandbox's history has gained since the last look."""
        found = getattr(self._sandbox.history, records)[self._seen[records] :]
        self._seen[records] += len(found)
        return found

    def _count_pending(self, _: Obj) -> None:
        if (count := len(pending_pods(self._sandbox))) != self._pending[-1][1]:
            self._pending.append((self._time(), count))

    def _check_budget(self, pod: Obj) -> None:
        if labels_of(pod).get("app") == GUARDED_APP and is_deleting(pod):
            running = sum(get_path(each, "status", "phase") == "Running" for each in self._sandbox.pods(GUARDED_APP))
            if running < GUARDED_MINIMUM:
                self.report(f"the disruption budget was broken: {running} guarded pods were running")

    def _check_evictions(self, _: Obj) -> None:
        for eviction in self._new("evictions"):
            if PROTECTED_APP in eviction.pod:
                self.report(f"the protected pod {eviction.pod} was evicted")

    def _check_purchase(self, pool: Obj) -> None:
        """No pod needs more than one machine, so a pool never has more of them on their way than pods were waiting."""
        name, size = name_of(pool), replicas_of(self._world.pools.get(name_of(pool)) or pool)
        before, self._sizes[name] = self._sizes.get(name, 0), size
        if size <= before or is_replacing(pool):
            return
        named = annotations_of(pool).get(TRIGGER, "")
        machines = [m for m in self._sandbox.machines(name) if not is_deleting(m) and name_of(m) not in named]
        coming = size - sum(self._world.node_of(machine) is not None for machine in machines)
        while len(self._pending) > 1 and self._pending[1][0] < self._time() - self._staleness:
            self._pending.popleft()
        if coming > (waiting := max(count for _, count in self._pending) + self.requested_pods):
            self.report(f"pool {name} has {coming} machines on their way for {waiting} pods")

    def _note_named(self, pool: Obj) -> None:
        """A patch is a withdrawal if none of the machines that it names has ever joined."""
        name, state = name_of(pool), json.loads(annotations_of(pool).get(_STATE, "{}"))
        listed = {entry.partition("~")[0] for entry in annotations_of(pool).get(TRIGGER, "").split(",")}
        phases = {name_of(machine): phase_of(machine) for machine in self._sandbox.machines(name)}
        known = {machine: withdrawn for machine, withdrawn in self._named[name].items() if machine in phases}
        if new := (listed.union(state.get("deleting", ())) & phases.keys()) - known.keys():
            is_withdrawal = all(phases[machine] in _NEVER_JOINED for machine in new)
            known |= dict.fromkeys(new, is_withdrawal)
            is_backed_off = get_path(state, "backoff", "until", default=0) > running_clock().now() - self._staleness
            self._withdrew_last[name] = is_withdrawal and is_backed_off
        self._named[name] = known

    def _check_deletions(self, machine: Obj) -> None:
        for record in self._new("deleted"):
            # MCM drains and deletes these by itself, with whatever runs on them.
            is_mcms = record.phase == "Failed" or self._is_outdated(machine)
            self._shrunk_by_us[record.pool], self._deleted_at[record.pool] = not is_mcms, record.at
            if pool := self._world.pools.get(record.pool):
                self._surge_then[record.pool] = allowance(pool, "maxSurge")
            if record.pods and not is_mcms:
                self.report(f"{record.machine} was deleted from under {', '.join(record.pods)}")

    def _is_outdated(self, machine: Obj) -> bool:
        """By its MachineSet's class, since a Machine that was updated in place keeps the name of its old one."""
        owners = self._world.sets.get(owner_name(machine)), self._world.pools.get(self._world.pool_of(machine))
        of_set, of_pool = (get_path(owner, "spec", "template", "spec", "class") for owner in owners)
        return bool(of_set != of_pool)

    def _check_throw_away(self, machine: Obj) -> None:
        """What counts is the deletion just before it was made. MCM also replaces a failed machine by the old count."""
        for record in self._new("created"):
            if self._shrunk_by_us.get(record.pool) and record.at < self._deleted_at[record.pool] + _AFTERMATH:
                self._made_after_a_removal.add(record.machine)
        # The sandbox may call it a throw-away only after its first event.
        if (name := name_of(machine)) in self._world.throw_aways and name in self._made_after_a_removal:
            self._made_after_a_removal.remove(name)
            self.report(f"a removal made MCM {self._world.mcm_version} create the throw-away machine {name}")

    def _check_freezes(self, _: Obj) -> None:
        for freeze in self._new("freezes"):
            if self._shrunk_by_us.get(freeze.pool) and freeze.pool not in self.frozen_by_hand:
                pool, surge = self._world.pools.objects[freeze.pool], self._surge_then[freeze.pool]
                machines = list(map(name_of, self._sandbox.machines(freeze.pool)))
                excess = len(machines) - replicas_of(pool)
                # A withdrawal alone may pass the limit: not a removal that follows it, nor the removals before it.
                withdrawn = sum(self._named[freeze.pool].get(machine, False) for machine in machines)
                if self._withdrew_last.get(freeze.pool) and excess - withdrawn < surge + 2:
                    continue
                # Whoever lowers maxSurge while machines are leaving causes a freeze that we could not foresee.
                if not (allowance(pool, "maxSurge") < surge and excess < surge + 2):
                    self.report(f"removals made MCM freeze pool {freeze.pool}")

    async def check_rest(self, replicas: Mapping[str, int], quiet_time: float, patience: float) -> None:
        """With a steady load and no fault, a time must come when all is in order and nothing changes."""
        history = self._sandbox.history
        last, since = None, math.inf

        async def is_at_rest() -> bool:
            nonlocal last, since
            await asyncio.sleep(quiet_time / 100)
            state = len(history.resizes), len(history.evictions), len(history.created), self._unrest(replicas)
            if state != last or state[-1]:
                last, since = state, self._time()
            return self._time() >= since + quiet_time

        try:
            await eventually(is_at_rest, timeout=patience + quiet_time)
        except TimeoutError:
            self.report(f"a steady workload never came to rest: {self._unrest(replicas) or history.resizes[-4:]}")

    def _unrest(self, replicas: Mapping[str, int]) -> list[str]:
        box = self._sandbox
        found = leftovers(box)
        pools = [pool for pool, size in box.sizes().items() if size > self.prepaid.get(pool, -1)]
        nodes = [name_of(node) for pool in pools for node in box.nodes(pool)]
        found += [f"{name} is empty" for name in nodes if not workload_on(box.world, name)]
        found += [f"{name_of(m)} is not running" for m in box.machines() if phase_of(m) != "Running" or is_deleting(m)]
        for app, count in replicas.items():
            if [get_path(pod, "status", "phase") for pod in box.pods(app)] != ["Running"] * count:
                found.append(f"{app} is not running")
        return found
