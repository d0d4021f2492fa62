"""What must hold whatever goes wrong. Each check listens to the cluster's store, and so runs after every write.

The rules are worked out here from the objects, with none of the daemon's code. Nobody but the daemon evicts a pod,
deletes a machine or resizes a pool in a chaos run, so each of those is its doing.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from autoscaler.model import kinds, marks
from autoscaler.model.kinds import Kind, Obj, annotations_of, condition_of, controller_of, get_path, key_of, labels_of
from autoscaler.model.nodes import has_taint, taints_of
from autoscaler.model.quantities import parse_resources
from autoscaler.virtual.budgets import budgets_of, count_of, is_healthy
from autoscaler.virtual.client import Request, VirtualServer
from autoscaler.virtual.objects import is_deleting, name_of
from autoscaler.virtual.store import ObjectStore, Write
from autoscaler.virtual.workloads import available_from
from benchmarks.chaos import settings
from benchmarks.chaos.load import GANG, NAMESPACE, REMOVE, ROOM, SAFE_TO_EVICT, SURGE
from benchmarks.chaos.provider import Provider
from benchmarks.invariants import is_surplus

Report = Callable[[str], None]

_REACTION_TIME = 1.0
"""Seconds that the daemon may take from its last look at the cluster to the request."""
_POD_START_TIME = 600.0
"""After so many seconds nobody waits for a successor any longer."""
_AGE_OF_A_PLAN = 120.0
"""A purchase may be for pods that were pending so many seconds before it was sent."""


def watch(
    server: VirtualServer, provider: Provider, maxima: Mapping[str, int], most_nodes: int, report: Report
) -> None:
    """From now on, check these invariants after every write. The others are `stops.Stops` and `check_rest`."""
    gaps = Gaps(server.store, provider)
    server.store.listeners += [
        Availability(server, gaps, report).notice,
        gaps.notice,
        Removals(server.store, provider, report).notice,
        Purchases(server, provider, maxima, most_nodes, report).notice,
    ]


def _now() -> float:
    return asyncio.get_running_loop().time()


def _app(obj: Obj) -> str:
    return labels_of(obj).get("app", "")


def _host(pod: Obj) -> str:
    return pod["spec"].get("nodeName", "")


def _pods(store: ObjectStore) -> list[Obj]:
    """Those of the load that are not stopping, the DaemonSet's aside."""
    return [pod for pod in store.within(kinds.POD, NAMESPACE) if not is_deleting(pod) and not is_daemon(pod)]


def is_daemon(pod: Obj) -> bool:
    return (controller_of(pod) or {}).get("kind") == kinds.DAEMON_SET.name


def is_evicted(pod: Obj) -> bool:
    return condition_of(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"


def is_detached(pod: Obj) -> bool:
    return marks.DETACHED in annotations_of(pod)


def begins(write: Write, kind: Kind, state: Callable[[Obj], bool]) -> bool:
    """Whether this write brings an object of that kind into that state."""
    return write.kind is kind and write.old is not None and state(write.new) and not state(write.old)


def _deployment_of(store: ObjectStore, pod: Obj) -> Obj | None:
    return store.objects[kinds.DEPLOYMENT].get(f"{pod['metadata']['namespace']}/{_app(pod)}")


@dataclass(frozen=True)
class _Change:
    """A write that the daemon did not make, and after which a workload can spare fewer pods."""

    kind: Kind
    old: Obj
    version: int
    at: float

    def is_news_to(self, request: Request) -> bool:
        """What the sender does not watch it can read, so that is news only if it has just happened."""
        is_unheard = self.version > request.heard.get(self.kind.plural, math.inf)
        return is_unheard or self.at > request.sent_at - _REACTION_TIME


class Gaps:
    """Knows whose removal is worth the gap of a single replica, by what each node was before its first pod left."""

    def __init__(self, store: ObjectStore, provider: Provider) -> None:
        self._store, self._provider = store, provider
        self._is_worth_one: dict[str, bool] = {}
        """By node, for its latest drain."""
        self._unmoved: set[str] = set()
        """The tainted nodes that no pod has been moved off yet. The daemon may have measured them at any moment."""

    def notice(self, write: Write) -> None:
        if begins(write, kinds.NODE, lambda node: has_taint(node, marks.DRAIN_TAINT)):
            self._unmoved.add(name_of(write.new))
            self._is_worth_one[name_of(write.new)] = False
        elif write.kind is kinds.NODE and (write.gone or not has_taint(write.new, marks.DRAIN_TAINT)):
            self._unmoved.discard(name_of(write.new))
        elif begins(write, kinds.POD, is_evicted) or begins(write, kinds.POD, is_detached):
            self._unmoved.discard(_host(write.new))
        for name in self._unmoved if write.kind in (kinds.NODE, kinds.POD) else ():
            self._is_worth_one[name] |= self._judge(self._store.get(kinds.NODE, name))

    def allows(self, pod: Obj) -> bool:
        return annotations_of(pod).get(SAFE_TO_EVICT) == "true" or self._is_worth_one.get(_host(pod), False)

    def _judge(self, node: Obj) -> bool:
        """Cores are all that the load has to run short of, and its nodes are always ready."""
        if REMOVE in annotations_of(node):
            return True
        pools = self._store.objects[self._provider.pool_kind].values()
        if any(name_of(node) in self._provider.replacement_of(pool).get("nodes", ()) for pool in pools):
            return False
        pods = (pod for pod in self._store.within(kinds.POD, NAMESPACE) if _host(pod) == name_of(node))
        used = sum(_cores(pod) for pod in pods if not is_deleting(pod))
        return used < parse_resources(node["status"]["allocatable"])["cpu"] / 1000 / 2


class Availability:
    """No eviction leaves a workload with fewer ready pods than its rollout or its budget allows, but for a `Gaps` gap.

    The eviction is judged when it lands. Only what its sender could not know is taken back first: that another pod has
    turned unready or been scaled away, or that the workload has been scaled up.
    """

    def __init__(self, server: VirtualServer, gaps: Gaps, report: Report) -> None:
        self._server, self._store, self._gaps, self._report = server, server.store, gaps, report
        self._changes: defaultdict[str, list[_Change]] = defaultdict(list)
        self._shrunk: defaultdict[str, list[_Change]] = defaultdict(list)
        self._evicted: set[str] = set()
        self._detached_at: dict[str, int] = {}
        """By a pod's key: the store's version when it was detached."""
        self._made_at: dict[str, int] = {}
        """By a pod's key: the store's version when it was made. One that has replaced a detached pod is left out."""

    def notice(self, write: Write) -> None:
        key, version = key_of(write.new), self._store.version
        if write.kind is kinds.POD and write.old is None:
            self._made_at[key] = version
        elif begins(write, kinds.POD, is_detached):
            self._detached_at[key] = version
        elif begins(write, kinds.POD, is_evicted):
            self._evicted.add(key)
            if is_healthy(write.new) and (deployment := _deployment_of(self._store, write.new)):
                self._check(write.new, deployment)
        elif begins(write, kinds.POD, lambda pod: not is_healthy(pod)) or _is_scaled_up(write):
            self._changes[_app(write.new)].append(_Change(write.kind, write.old, version, _now()))
        elif begins(write, kinds.REPLICA_SET, lambda replica_set: replica_set["spec"]["replicas"] == 1):
            self._shrunk[_app(write.new)].append(_Change(write.kind, write.old, version, _now()))

    def _check(self, pod: Obj, deployment: Obj) -> None:
        replicas, ready_pods = self._as_the_sender_knew(deployment)
        min_ready, now = deployment["spec"].get("minReadySeconds", 0), self._store.clock.now()
        ready = {key_of(each) for each in ready_pods}
        available = {key_of(each) for each in ready_pods if available_from(each, min_ready) <= now}

        limits = [(ready, "ready", "budget", _kept_by(budget, replicas)) for budget in budgets_of(self._store, pod)]
        if not self._is_replaced(pod, available):
            by_rollout = replicas - _spared_by_rollout(deployment, replicas)
            limits.append((ready, "ready", "rollout", by_rollout))
            if deployment["spec"]["replicas"] == 1 and not self._gaps.allows(pod) and self._was_single(deployment):
                limits.append((ready, "ready", "node is not worth a gap, so it", 1))
            if available_from(pod, min_ready) <= now:
                limits.append((available, f"ready for {min_ready} s", "rollout", by_rollout))
        for left, state, rule, least in limits:
            if len(left) < least:
                shortage = f"{len(left)} of {replicas} pods {state}, and its {rule} keeps {least}"
                self._report(f"evicting {key_of(pod)} left {shortage}")
                return

    def _as_the_sender_knew(self, deployment: Obj) -> tuple[int, list[Obj]]:
        """The workload's replicas, and its ready pods. A pod that the daemon has evicted is never among them."""
        app, request = name_of(deployment), self._server.serving
        news = [change for change in self._changes[app] if request and change.is_news_to(request)]
        size = sum(replica_set["spec"]["replicas"] for replica_set in self._store.dependents(deployment))
        earlier_sizes = [change.old["spec"]["replicas"] for change in news if change.kind is kinds.REPLICA_SET]
        replicas = min(deployment["spec"]["replicas"], size, *earlier_sizes)

        pods = [pod for pod in _pods(self._store) if _app(pod) == app]
        pods += [change.old for change in news if change.kind is kinds.POD]
        return replicas, [pod for pod in pods if is_healthy(pod) and key_of(pod) not in self._evicted]

    def _was_single(self, deployment: Obj) -> bool:
        """Whether the sender had heard of it, if it has just been scaled down to one."""
        request = self._server.serving
        return not (request and any(change.is_news_to(request) for change in self._shrunk[name_of(deployment)]))

    def _is_replaced(self, pod: Obj, available: set[str]) -> bool:
        """A detached pod that gives way to its successor costs nothing, even if its workload is short of other pods."""
        if not is_detached(pod):
            return False
        made_since = [key for key, version in self._made_at.items() if version > self._detached_at[key_of(pod)]]
        for key in made_since:
            if key in available:
                del self._made_at[key]
                return True
        return False


def _is_scaled_up(write: Write) -> bool:
    if write.kind is not kinds.REPLICA_SET or write.old is None:
        return False
    return write.new["spec"]["replicas"] > write.old["spec"]["replicas"]


def _spared_by_rollout(deployment: Obj, replicas: int) -> int:
    """Where the successor cannot start first, one pod may go at a time, even if it is the only one."""
    rolling = get_path(deployment, "spec", "strategy", "rollingUpdate")
    if not rolling:
        return 1
    spared = count_of(rolling["maxUnavailable"], replicas, math.floor)
    may_surge = annotations_of(deployment["spec"]["template"]).get(SURGE) != "false"
    return spared if may_surge and count_of(rolling["maxSurge"], replicas) else max(1, spared)


def _kept_by(budget: Obj, replicas: int) -> int:
    if "maxUnavailable" in budget["spec"]:
        return replicas - count_of(budget["spec"]["maxUnavailable"], replicas)
    return count_of(budget["spec"]["minAvailable"], replicas)


@dataclass(frozen=True)
class _Move:
    """A ready pod that was evicted or detached, and so is owed a successor."""

    pod: Obj
    version: int
    at: float


class Removals:
    """No pod that must stay is evicted. No machine goes with a pod on it, or before its pods' successors are ready."""

    def __init__(self, store: ObjectStore, provider: Provider, report: Report) -> None:
        self._store, self._provider, self._report = store, provider, report
        self._moves: dict[str, _Move] = {}
        """By the pod's key, oldest first."""
        self._births: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By workload, and then by the pod's key: the version at which it was made."""
        self._starting: set[str] = set()
        """The pods that have never been ready, and are not stopping."""

    def notice(self, write: Write) -> None:
        if write.kind is kinds.POD:
            self._follow_pod(write)
            self._follow_move(write)
        elif write.kind is kinds.REPLICA_SET and write.old:
            if write.new["spec"]["replicas"] < write.old["spec"]["replicas"]:  # Then it owes no successor.
                self._moves = {key: move for key, move in self._moves.items() if _app(move.pod) != _app(write.new)}
        elif begins(write, self._provider.machine_kind, is_deleting) and (node := self._provider.node_of(write.new)):
            self._check_deletion(node)

    def _follow_pod(self, write: Write) -> None:
        pod = write.new
        if write.old is None:
            self._births[_app(pod)][key_of(pod)] = self._store.version
            self._starting.add(key_of(pod))
        elif write.gone or is_deleting(pod) or is_healthy(pod):
            self._starting.discard(key_of(pod))

    def _follow_move(self, write: Write) -> None:
        pod, key, is_eviction = write.new, key_of(write.new), begins(write, kinds.POD, is_evicted)
        if is_eviction and _must_stay(pod):
            self._report(f"{key} must stay, and was evicted")
        if is_eviction or begins(write, kinds.POD, is_detached):
            if is_healthy(pod) and _deployment_of(self._store, pod):
                self._moves.setdefault(key, _Move(pod, self._store.version, _now()))
            else:
                self._moves.pop(key, None)
        elif begins(write, kinds.POD, lambda each: not is_detached(each)) and not is_evicted(pod):
            self._moves.pop(key, None)

    def _check_deletion(self, node: str) -> None:
        for pod in _pods(self._store):
            if _host(pod) == node:
                self._report(f"the machine of {node} was deleted from under {key_of(pod)}")
        moves = [move for move in self._moves.values() if _host(move.pod) == node]
        for index, move in reversed(list(enumerate(moves))):
            # Nothing says which new pod succeeds which old one, so any that was made after the move may be it.
            app = _app(move.pod)
            made_since = {key for key, version in self._births[app].items() if version > move.version}
            owed = sum(_app(later.pod) == app for later in moves[index:])
            is_waiting = made_since & self._starting and len(made_since - self._starting) < owed
            if is_waiting and _now() < move.at + _POD_START_TIME:
                self._report(f"the machine of {node} was deleted before {key_of(move.pod)} had a ready successor")
                return


def _must_stay(pod: Obj) -> bool:
    has_controller = controller_of(pod) or is_detached(pod) or marks.TEMPLATE_HASH in labels_of(pod)
    loses_work = GANG in annotations_of(pod) or any("emptyDir" in volume for volume in pod["spec"].get("volumes", ()))
    return annotations_of(pod).get(SAFE_TO_EVICT) == "false" or loses_work or not has_controller


class Purchases:
    """Nothing is bought twice, and no cap is passed."""

    def __init__(
        self, server: VirtualServer, provider: Provider, maxima: Mapping[str, int], most_nodes: int, report: Report
    ) -> None:
        self._server, self._store, self._provider, self._report = server, server.store, provider, report
        self._maxima, self._most_nodes = maxima, most_nodes
        self._needs = [(-math.inf, 0)]
        """When the number of machines that the pending pods can use changed, and to what."""
        self._replacing: dict[str, tuple[set[str], int]] = {}
        """By pool: the nodes that its last replacement is for, and how many of its machines may be on their way."""

    def notice(self, write: Write) -> None:
        if write.kind is kinds.POD:
            need = _machines_for([pod for pod in _pods(self._store) if not _host(pod)])
            if need != self._needs[-1][1]:
                self._needs.append((_now(), need))
        elif write.kind is self._provider.pool_kind and write.old:
            self._count_arrivals(write.old)
            if is_deleting(write.new) or write.gone:
                self._check_deleted_pool(write.new)
            if (count := self._provider.size_of(write.new) - self._provider.size_of(write.old)) > 0:
                self._check_caps(write.new)
                replacement = self._provider.replacement_of(write.new)
                if replacement and replacement != self._provider.replacement_of(write.old):
                    self._check_replacement(name_of(write.new), set(replacement["nodes"]), count)
                else:
                    self._check_need(name_of(write.new))

    def _pools(self) -> list[Obj]:
        return list(self._store.objects[self._provider.pool_kind].values())

    def _check_deleted_pool(self, pool: Obj) -> None:
        if self._provider.size_of(pool) or not self._provider.is_clone(pool):
            self._report(f"pool {name_of(pool)} was deleted, and it is no empty clone")

    def _check_caps(self, pool: Obj) -> None:
        name = self._provider.pattern_of(pool)
        size = sum(self._provider.size_of(each) for each in self._pools() if self._provider.pattern_of(each) == name)
        if size > self._maxima[name]:
            self._report(f"pool {name} grew to {size}, past its maximum of {self._maxima[name]}")
        if (total := sum(map(self._provider.size_of, self._pools()))) > self._most_nodes:
            self._report(f"the cluster grew to {total} nodes, past its cap of {self._most_nodes}")

    def _count_arrivals(self, pool: Obj) -> None:
        nodes, count = self._replacing.pop(name_of(pool), (set(), 0))
        if count := min(count, self._provider.on_their_way(pool)):
            self._replacing[name_of(pool)] = nodes, count

    def _check_replacement(self, pool: str, nodes: set[str], count: int) -> None:
        earlier_nodes, earlier_count = self._replacing.get(pool, (set(), 0))
        if twice := nodes & earlier_nodes:
            self._report(f"pool {pool} grew to replace {min(twice)}, whose replacement was on its way")
        self._replacing[pool] = nodes | earlier_nodes, count + earlier_count

    def _check_need(self, grown: str) -> None:
        coming = 0
        for pool in self._pools():
            _, for_replacement = self._replacing.get(name_of(pool), (set(), 0))
            coming += max(0, self._provider.on_their_way(pool) - for_replacement)
        request = self._server.serving
        since = (request.sent_at if request else _now()) - _AGE_OF_A_PLAN
        need_then = next(need for at, need in reversed(self._needs) if at <= since)
        need = max([need_then, *(need for at, need in self._needs if at > since)])
        if coming > need:
            self._report(f"pool {grown} grew, so {coming} machines are on their way for pods that need {need}")


def _machines_for(pods: list[Obj]) -> int:
    """The most that a buyer could need who never buys for a pod that fits on a machine which is on its way."""
    cores = [_cores(pod) for pod in pods]
    alone = sum(each > ROOM / 2 for each in cores)
    shared = sum(each for each in cores if each <= ROOM / 2)
    return alone + math.ceil(2 * shared / ROOM)


def _cores(pod: Obj) -> float:
    text = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
    return int(text.removesuffix("m")) / 1000 if text.endswith("m") else float(text)


def unrest(store: ObjectStore, provider: Provider) -> list[str]:
    """What must be over some time after the last fault: pods that do not run, and our taints, holds and detachments."""
    found, occupied = provider.leftovers(), {pod["spec"].get("nodeName") for pod in _pods(store)}
    config_map = store.objects[kinds.CONFIG_MAP].get(f"{settings.NAMESPACE}/{settings.NAME}", {})
    if not settings.stop_in(config_map.get("data", {})):
        found += provider.unused_clones()
    for pod in _pods(store):
        if not is_healthy(pod):
            found.append(f"{key_of(pod)} is not ready")
        if is_detached(pod):
            found.append(f"{key_of(pod)} is detached")
    for node in store.objects[kinds.NODE].values():
        if marks.MOVING in annotations_of(node):
            found.append(f"{name_of(node)} has a note of moves")
        if marks.HELD_UNTIL in annotations_of(node):
            found.append(f"{name_of(node)} has the deadline of a hold")
        keys = (taint["key"] for taint in taints_of(node))
        taints = [key for key in keys if key in marks.TAINT_EFFECTS or key.startswith(marks.HELD_TAINT)]
        if not (is_surplus(taints) and name_of(node) in occupied):
            found += [f"{name_of(node)} has the taint {key}" for key in taints]
    return found


async def check_rest(
    store: ObjectStore, provider: Provider, report: Report, *, quiet_time: float, patience: float
) -> None:
    """Within `patience`, a time must begin in which there is no unrest for `quiet_time`."""
    give_up, quiet_since = _now() + patience, _now()
    while _now() < quiet_since + quiet_time:
        if found := unrest(store, provider):
            quiet_since = _now()
            if quiet_since > give_up:
                report(f"{patience / 60:.0f} minutes after the last fault, {', and '.join(found)}")
                return
        await asyncio.sleep(5)
