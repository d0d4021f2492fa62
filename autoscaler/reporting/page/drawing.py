"""What the report page draws: each node's room, and the pods in it before and after the plan."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from autoscaler.model.kinds import GPU, Obj
from autoscaler.model.options import Options
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import Resources
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.reservations import placeholders

_DRAWN = ("cpu", "memory", GPU)


@dataclass
class _Catalogue:
    """Pods and pod templates are written once, and nodes refer to them by position."""

    templates: dict[PodTemplate, int] = field(default_factory=dict)
    positions: dict[tuple[str, PodTemplate], int] = field(default_factory=dict)
    pods: list[tuple[str, int]] = field(default_factory=list)

    def refer(self, pods: Sequence[Pod]) -> list[int]:
        for pod in pods:
            if self.positions.setdefault((pod.key, pod.template), len(self.pods)) == len(self.pods):
                self.pods.append((pod.name, self.templates.setdefault(pod.template, len(self.templates))))
        return [self.positions[pod.key, pod.template] for pod in pods]


def draw(plan: Plan, snapshot: Snapshot, pools: Sequence[Pool]) -> Obj:
    before, incoming = snapshot.pods_by_node(), defaultdict(list)
    reserved = {pod.key: pod for pod in placeholders(snapshot)[0]}
    for pod in reserved.values():
        if pod.node:
            before[pod.node].append(pod)
    # The files' changes are part of what comes after.
    present = snapshot.what_if.without.pods_by_node() if snapshot.what_if else before
    moves = plan.placements | plan.reserved
    for key, node in moves.items():
        if moving := snapshot.pods.get(key) or reserved.get(key):
            incoming[node].append(moving)

    real = snapshot.nodes
    machines = {m.node or m.name: (pool.name, m.name) for pool in pools for m in pool.machines}
    coming = plan.arriving | {new.node: new.pool for new in plan.create}
    templates = ClusterState(snapshot, pools, Options(), (), {}).templates if coming else {}
    blank = {
        pool: (template.node.allocatable, list(template.node.running_pods)) for pool, template in templates.items()
    }
    removed: dict[str, str] = {old.node: old.cause for old in plan.remove}
    causes = removed | {new.node: new.purpose for new in plan.create}
    catalogue, nodes = _Catalogue(), []
    for name in dict.fromkeys([*real, *coming]):
        pool, machine = machines.get(name, (coming.get(name, ""), ""))
        room, staying = (real[name].allocatable, before[name]) if name in real else blank.get(pool, ({}, []))
        fate = _fate(name, plan, removed, coming) or ("filled" if incoming[name] else "kept")
        if fate == "kept" and _waits_for_a_timer(plan.kept.get(name), staying):
            fate = "waiting"
        lost = [pod.key for pod in staying if pod.key not in moves and not pod.template.is_daemon and not pod.deleted]
        after = [pod for pod in staying if pod.key not in moves] + incoming[name]
        nodes.append(
            {
                "name": name,
                "machine": machine,
                "pool": pool,
                "fate": fate,
                "cause": causes.get(name, ""),
                "why": plan.kept.get(name),
                "evicted": lost if fate == "removed" else [],
                "room": _drawn(room),
                "before": catalogue.refer(present[name]) if name in real else None,
                "after": None if fate in ("removed", "leaving") else catalogue.refer(after),
            }
        )
    placed = ((snapshot.pods[key], node) for key, node in plan.placements.items() if key in snapshot.pods)
    routes = [[*catalogue.refer([pod]), pod.node, node] for pod, node in placed]
    shapes = list(map(_drawn_template, catalogue.templates))
    return {"nodes": nodes, "pods": catalogue.pods, "shapes": shapes, "moves": routes}


def _fate(name: str, plan: Plan, removed: Collection[str], coming: Collection[str]) -> str:
    if name in removed:
        return "removed"
    if name in plan.kept and plan.kept[name].reason is Code.LEAVING:
        return "leaving"
    if name in plan.arriving:
        return "arriving"
    return "new" if name in coming else ""


def _waits_for_a_timer(why: Reason | None, pods: Sequence[Pod]) -> bool:
    """A pool that has changed lately keeps all of its nodes, also those that would stay anyway."""
    is_empty = all(pod.template.is_daemon for pod in pods)
    code = why and why.reason
    return code is Code.NOT_UNNEEDED_LONG_ENOUGH or (code is Code.RECENTLY_CHANGED and is_empty)


def _drawn(resources: Resources) -> list[int]:
    return [resources.get(name, 0) for name in _DRAWN]


def _kind_of(pod_template: PodTemplate) -> str:
    if pod_template.is_daemon:
        return "daemon"
    return "reserved" if pod_template.is_reserved_room else "pod"


def _drawn_template(pod_template: PodTemplate) -> Obj:
    return {
        "namespace": pod_template.namespace,
        "owner": pod_template.owner.name if pod_template.owner else "",
        "kind": _kind_of(pod_template),
        "size": _drawn(pod_template.requests),
    }
