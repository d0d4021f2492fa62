"""Says why pods stay pending: what the cluster's own nodes object to, and what a new node of each pool does."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from autoscaler.model.kinds import Obj
from autoscaler.model.pods import Pod
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.selectors import tolerates
from autoscaler.planning.scaleup.pod_classes import PodClass
from autoscaler.planning.simulation import objections
from autoscaler.planning.simulation.simulator import Simulator
from autoscaler.planning.state.pool_limits import PoolLimits, abridged
from autoscaler.planning.state.sim_nodes import SimNode, SimNodes
from autoscaler.shadow.scheduler import Verdict

NO_NODE = Reason(Code.UNSCHEDULABLE, "the scheduler accepts it on no node, beside the other waiting pods")
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def explain(simulator: Simulator, pool_limits: PoolLimits, left: Mapping[PodClass, Pod]) -> dict[PodClass, Reason]:
    """`left` has one pod of each class that found no place on the nodes."""
    real = simulator.cluster.snapshot.nodes
    # Cordoned, a virtual node still counts for spreads and affinities, but raises one known objection and no other.
    nodes = {name: node if name in real else _cordoned(node) for name, node in pool_limits.nodes.items()}
    virtual = len(nodes.keys() - real.keys())
    everywhere = [*nodes.values(), *(template.node for template in simulator.cluster.templates.values())]
    pods = {pod_class: _minding_cordons(pod, everywhere) for pod_class, pod in left.items()}
    verdicts = dict(zip(pods, simulator.ask(nodes, list(pods.values())), strict=True))
    reasons = {}
    for pod_class, verdict in verdicts.items():
        if verdict.feasible_nodes:
            reasons[pod_class] = NO_NODE
        elif fault := objections.to_the_pod(verdict.message):
            reasons[pod_class] = Reason(Code.UNSCHEDULABLE, fault)
    refused = {pod_class: pod for pod_class, pod in pods.items() if pod_class not in reasons}
    for pod_class, answers in _ask_pools(simulator, nodes, refused, verdicts).items():
        if held := pool_limits.why_not([pool for pool, objection in answers.items() if not objection]):
            reasons[pod_class] = held
        else:
            parts = [*_of_real_nodes(verdicts[pod_class].message, virtual), *abridged(_of_new_nodes(answers))]
            reasons[pod_class] = Reason(Code.UNSCHEDULABLE, "; ".join(parts)) if parts else NO_NODE
    return reasons


def _cordoned(node: SimNode) -> SimNode:
    return replace(node, api_node=node.api_node.with_cordon())


def _minding_cordons(pod: Pod, nodes: Sequence[SimNode]) -> Pod:
    """The pod, or if it tolerates a cordon, a copy that tolerates all that it does on these nodes but that."""
    spec = pod.template.spec
    if not tolerates(spec, [_CORDON]):
        return pod
    taints = {(t.get("key"), t.get("value"), t.get("effect")): t for node in nodes for t in node.taints}
    tolerations: list[Obj] = [
        {"key": key, "value": value, "effect": effect}
        for (key, value, effect), taint in taints.items()
        if key != _CORDON["key"] and tolerates(spec, [taint])
    ]
    return structs.replace(pod, template=replace(pod.template, spec=spec | {"tolerations": tolerations}))


def _ask_pools(
    simulator: Simulator, nodes: SimNodes, pods: Mapping[PodClass, Pod], before: Mapping[PodClass, Verdict]
) -> dict[PodClass, dict[str, str]]:
    """The objections that one new node of each pool adds to those `before`. Empty where it takes the pod."""
    answers: dict[PodClass, dict[str, str]] = {pod_class: {} for pod_class in pods}
    for pool, template in simulator.cluster.templates.items():
        new = template.node
        # Classes that differ only in size, and find the node short of the same resources, share one question.
        alike = defaultdict(list)
        for pod_class in pods:
            lacking = frozenset(name for name, amount in pod_class.size.items() if amount > new.room.get(name, 0))
            alike[(pod_class.constraint_key, lacking) if pod_class.is_plain else pod_class].append(pod_class)
        verdicts = simulator.ask(nodes | {new.name: new}, [pods[group[0]] for group in alike.values()])
        for group, verdict in zip(alike.values(), verdicts, strict=True):
            added = objections.by_node(verdict.message) - objections.by_node(before[group[0]].message)
            objection = ", ".join(added).replace(new.name, "the node") or "refused by the scheduler"
            for pod_class in group:
                answers[pod_class][pool] = "" if new.name in verdict.feasible_nodes else objection
    return answers


def _of_real_nodes(message: str, virtual: int) -> list[str]:
    counts = objections.by_node(message)
    if skipped := next((text for text in counts if text.startswith(objections.NOT_NAMED)), None):
        counts -= Counter({skipped: virtual + 1})  # The shadow API's marker node was skipped with them.
    else:
        counts -= Counter({objections.CORDONED: virtual})
    return [f"existing nodes: {', '.join(counts)}"] if counts else []


def _of_new_nodes(answers: Mapping[str, str]) -> list[str]:
    pools = defaultdict(list)
    for pool, objection in answers.items():
        pools[objection or "it fits, but not together with the other waiting pods"].append(pool)
    return [f"a new node of pool {' or '.join(abridged(names))}: {objection}" for objection, names in pools.items()]
