"""Why a pod is pending, and why a node was bought, is still here, or is gone."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Obj, annotations_of
from autoscaler.model.plan import Plan
from autoscaler.model.pods import Pod
from autoscaler.model.pools import Pool
from autoscaler.model.provider_api import REGISTERED
from autoscaler.model.quantities import format_resources
from autoscaler.model.reasons import Code
from autoscaler.model.snapshot import Snapshot
from autoscaler.model.times import format_duration, format_time
from autoscaler.model.words import count, price, some
from autoscaler.reporting.decisions import Decision
from autoscaler.reporting.table import columns, paragraphs

_MOST_HISTORY = 30


def find_pod(name: str, snapshot: Snapshot, log: Sequence[Decision]) -> str:
    """The key of the pod, present or past, that `namespace/name` or a bare name stands for."""
    known = {*snapshot.pods, *(key for kind, key in snapshot.rejected if kind is kinds.POD)}
    known.update(key for decision in log for key in decision.pods)
    found = sorted(key for key in known if name in (key, key.partition("/")[2]))
    if len(found) > 1:
        raise InputError(f"several pods are named {name!r}: {some(found, 5)}; give the namespace too")
    if not found:
        pending = [pod.key if "/" in name else pod.name for pod in snapshot.pods.values() if pod.is_pending]
        raise _unknown("pod", name, pending)
    return found[0]


def find_node(name: str, snapshot: Snapshot, pools: Sequence[Pool], log: Sequence[Decision]) -> str:
    """The node, present or past, that has this name or whose machine has."""
    names = {d.machine: d.node for d in log if d.machine and d.node} | {d.node: d.node for d in log if d.node}
    names |= {machine.name: machine.node or machine.name for pool in pools for machine in pool.machines}
    names |= {key: key for key in (*snapshot.nodes, *(k for kind, k in snapshot.rejected if kind is kinds.NODE))}
    if name not in names:
        raise _unknown("node", name, names)
    return names[name]


def _unknown(noun: str, name: str, names: Collection[str]) -> InputError:
    near = difflib.get_close_matches(name, names, 1, 0.8)
    hint = f"did you mean {near[0]}?" if near else "for one that is gone, pass the daemon's --state-dir or --address"
    return InputError(f"no {noun} named {name!r}; {hint}")


def pod_text(
    key: str, snapshot: Snapshot, plans: Mapping[str, Plan], pool_verdicts: Mapping[str, str], log: Sequence[Decision]
) -> str:
    """`plans` are by whose they are; `pool_verdicts` hold each pool's verdict, empty where the pod fits."""
    history = _history([decision for decision in log if key in decision.pods])
    if (pod := snapshot.pods.get(key)) is None:
        why = snapshot.rejected.get((kinds.POD, key))
        return paragraphs([f"Pod {key} {f'cannot be read: {why.cause}' if why else 'is no longer there.'}"], history)
    requests = ", ".join(f"{name} {n}" for name, n in format_resources(pod.template.requests).items() if name != "pods")
    facts = [f"Pod {key} {_state(pod, snapshot)}.", f"  Requests: {requests or 'none'}"]
    if pod.refusal and pod.is_pending:
        facts.append(f"  The cluster's scheduler says: {pod.refusal}")
    verdicts = defaultdict(list)
    for pool, verdict in pool_verdicts.items():
        verdicts[verdict or "fits"].append(pool)
    by_pool = [(f"  {pool}", verdict) for verdict, names in verdicts.items() for pool in names]
    return paragraphs(
        facts,
        [f"{whose} {plan.id}: {_pod_fate(pod, plan)}" for whose, plan in plans.items()],
        ["On a new machine of each pool", *columns(by_pool)] if pool_verdicts else [],
        history,
    )


def _state(pod: Pod, snapshot: Snapshot) -> str:
    if pod.is_finished:
        return f"has ended ({pod.phase})"
    if pod.deleted:
        return "is being deleted"
    if pod.node:
        return f"is on node {pod.node}"
    return "is pending" + (f", for {format_duration(max(snapshot.taken_at - pod.created, 0))}" if pod.created else "")


def _pod_fate(pod: Pod, plan: Plan) -> str:
    if why := plan.unplaced.get(pod.key):
        return f"it stays pending. {why.reason}: {why.message}"
    if (node := plan.placements.get(pod.key)) is None:
        if any(old.node == pod.node for old in plan.remove):
            return "it goes with its node."
        if (kept := plan.kept.get(pod.node)) and kept.reason is not Code.LEAVING:
            return f"it stays where it is. So does its node. {kept.reason}: {kept.message}"
        return "it stays where it is." if pod.node else "it is not in this plan."
    bought = next((new.pool for new in plan.create if new.node == node), "")
    coming = f"a machine of pool {plan.arriving[node]} that is on its way" if node in plan.arriving else ""
    where = f"a new machine of pool {bought}" if bought else coming or f"node {node}"
    gap = f" That means a gap in service: {plan.gaps[pod.key]}." if pod.key in plan.gaps else ""
    return f"it {'moves to' if pod.node else 'gets room on'} {where}.{gap}"


def node_text(
    name: str, snapshot: Snapshot, pools: Sequence[Pool], plans: Mapping[str, Plan], log: Sequence[Decision]
) -> str:
    node = snapshot.nodes.get(name)
    pool, machine = next(((p, m) for p in pools for m in p.machines if name in (m.node, m.name)), (None, None))
    stamped = _objects_of_machine(machine.name, snapshot) if machine else []
    ids = (annotations_of(obj).get(PREFIX + "plan") for obj in (*stamped, *([node.obj] if node else [])))
    own = [d for d in log if d.node == name or (machine and d.machine == machine.name)]
    bought_by = next(filter(None, (*ids, *(d.plan for d in own if d.event == "Joined"))), "")
    its_pool = pool.name if pool else next((d.pool for d in own if d.pool), "")
    order = [d for d in log if d.event == "Bought" and bought_by and (d.plan, d.pool) == (bought_by, its_pool)]
    history = _history([*order, *own])
    if why := snapshot.rejected.get((kinds.NODE, name)):
        return paragraphs([f"Node {name} cannot be read: {why.cause}"], history)
    if node is None and machine is None:
        return paragraphs([f"Node {name} is no longer there."], history)
    facts = [f"Node {name} belongs to no managed pool."]
    if pool and machine:
        cost = price(pool.price, estimated=pool.price_is_estimate)
        facts = [f"Node {name} is machine {machine.name} ({machine.state}) of pool {pool.name}, at {cost} per hour."]
        facts.append(
            f"  Bought by plan {bought_by}" if bought_by else "  No plan of ours is recorded as having bought it."
        )
    pods = [pod for pod in snapshot.pods_by_node()[name] if not pod.template.is_daemon]
    examples = f": {some([pod.key for pod in pods], 5)}" if pods else ""
    facts.append(f"  Runs {count(len(pods), 'pod')} besides daemons{examples}")
    fates = [f"{whose} {plan.id}: {_node_fate(name, pods, plan)}" for whose, plan in plans.items()]
    if len(plans) == 1 and any(old.node == name for plan in plans.values() for old in plan.remove):
        fates.append("A daemon first waits out --scale-down-unneeded-time. Pass its --address to see its timers.")
    return paragraphs(facts, fates, history)


def _objects_of_machine(name: str, snapshot: Snapshot) -> list[Obj]:
    machine_kinds = (api.machine_kind for api in REGISTERED.apis if api.machine_kind)
    return [obj for kind in machine_kinds for obj in snapshot.of(kind).values() if obj["metadata"]["name"] == name]


def _node_fate(name: str, pods: list[Pod], plan: Plan) -> str:
    if why := plan.kept.get(name):
        return f"it stays. {why.reason}: {why.message}"
    if old := next((old for old in plan.remove if old.node == name), None):
        homes = sorted({plan.placements[pod.key] for pod in pods if pod.key in plan.placements})
        gaps = [pod.key for pod in pods if pod.key in plan.gaps]
        fate = f"it goes ({old.cause})" + (f"; its pods fit on {some(homes)}." if homes else ".")
        return f"{fate} That means a gap in service for {some(gaps)}." if gaps else fate
    return "it has not joined yet." if name in plan.arriving else "it is not in this plan."


def _history(decisions: list[Decision]) -> list[str]:
    decisions.sort(key=lambda decision: decision.at)
    if len(decisions) > _MOST_HISTORY:
        del decisions[2 : 2 - _MOST_HISTORY]  # The first say why it came, the last why it went.
    rows = [(f"  {format_time(d.at)}", f"plan {d.plan}" if d.plan else "", d.message) for d in decisions]
    return ["History", *columns(rows)] if rows else []
