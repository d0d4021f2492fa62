"""Groups pods that are equal for scheduling, so that the cost of a plan follows classes and not pods."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autoscaler.model.kinds import HOST, get_path
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.quantities import Resources, total
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import (
    Constraints,
    Spread,
    Term,
    TermIndex,
    canonical,
    constraints_of,
    one_to_a_host,
)
from autoscaler.planning.state.device_claims import DEVICES
from autoscaler.planning.state.node_features import feature_demands
from autoscaler.planning.state.sim_nodes import SimNodes, is_placeholder
from autoscaler.planning.state.volumes import scheduled_volumes


@dataclass(eq=False)
class PodClass:
    key: tuple[object, ...]
    node_filter_key: bytes
    """Equal for pods that may use the same nodes, apart from their size and from other pods."""
    pods: list[Pod]
    size: Resources
    """Requests, attachments, and the devices of claims that are each pod's own."""
    rank: float
    """Who goes first when there is not room for all. Reserved room comes after every real pod."""
    constraints: Constraints
    matched_terms: frozenset[Term]
    """The required terms, of any pod, that select these pods."""
    is_plain: bool
    """Whether nothing but a node's own pool and load decides if the pods fit there."""
    is_alone: bool
    """Whether no two of the pods can share a host."""
    shared_claims: Mapping[str, Resources]
    """The devices of each claim that they share with other pending pods, all of which must run where it is."""

    @property
    def template(self) -> PodTemplate:
        return self.pods[0].template

    @property
    def whole_size(self) -> Resources:
        """Of a pod that is the first to use its shared claims."""
        return total([self.size, *self.shared_claims.values()])

    @cached_property
    def choosiness(self) -> int:
        """The fewer kinds of device their claims can use, the higher. 0 without claims."""
        return sum(name.startswith(DEVICES) for name in self.whole_size)

    @property
    def constraint_key(self) -> tuple[object, ...]:
        """Equal for classes that differ at most in size and rank."""
        return self.node_filter_key, self.constraints, self.matched_terms

    @property
    def own_spreads(self) -> tuple[Spread, ...]:
        """The hard spreads that count these very pods."""
        return tuple(spread for spread in self.constraints.spreads if spread.term in self.matched_terms)

    @property
    def is_linked(self) -> bool:
        return bool(self.matched_terms or self.constraints.required)


PendingByClass = dict[PodClass, list[Pod]]


def load_id(pod_template: PodTemplate) -> str:
    """Names a kind of pod in stored loads. It must not change between releases, nor depend on other pods."""
    owner = pod_template.owner.name if pod_template.owner else ""
    return hashlib.blake2b(canonical((pod_template.namespace, owner, pod_template.requests)), digest_size=5).hexdigest()


def classify(cluster: ClusterState, nodes: SimNodes, pods: Sequence[Pod], *, hidden_rules: bool) -> list[PodClass]:
    """Most important and then largest first."""
    if not pods:
        return []
    pod_templates = {pod.template for pod in pods}
    terms = {term for pod_template in pod_templates for term in constraints_of(pod_template).required}
    everywhere = [*nodes.values(), *(template.node for template in cluster.templates.values())]
    terms |= {
        term
        for pod_template in {p.template for node in everywhere for p in node.pods}
        for term in constraints_of(pod_template).anti_affinity
    }
    index = TermIndex(terms, cluster.namespaces)
    classes: dict[tuple[object, ...], PodClass] = {}
    by_pod_template: dict[PodTemplate, PodClass] = {}
    for pod in pods:
        if (found := by_pod_template.get(pod.template)) is None:
            made = _class_of(cluster, pod, index.selecting(pod.template), hidden_rules)
            found = classes.setdefault(made.key, made)
            if not scheduled_volumes(pod.template.spec):
                by_pod_template[pod.template] = found
        found.pods.append(pod)
    return sorted(classes.values(), key=lambda c: (-c.rank, -c.size.get("cpu", 0), -c.size.get("memory", 0)))


def _class_of(cluster: ClusterState, pod: Pod, matched_terms: frozenset[Term], hidden_rules: bool) -> PodClass:
    pod_template, spec, constraints = pod.template, pod.template.spec, constraints_of(pod.template)
    node_constraints = canonical((spec.get("nodeSelector"), get_path(spec, "affinity", "nodeAffinity")))
    volumes, features = cluster.volumes.likeness(pod), feature_demands(spec)
    claims = cluster.device_claims if "resourceClaims" in spec else None
    devices = claims.likeness(pod) if claims else None
    node_filter_key = node_constraints + canonical(
        (pod_template.scheduler, spec.get("tolerations"), sorted(constraints.ports), volumes, devices, features)
    )
    rank = float("-inf") if is_placeholder(pod) else pod_template.priority
    size = pod_template.requests | cluster.volumes.attachments(pod) | (claims.size(pod) if claims else {})
    key = (
        node_filter_key,
        canonical(size),
        rank,
        constraints,
        matched_terms,
        pod_template.digest if hidden_rules else "",
    )
    names_hosts = HOST.encode() in node_constraints or b"matchFields" in node_constraints
    is_plain = not (matched_terms or constraints.required or volumes or devices or names_hosts or hidden_rules)
    is_alone = bool(one_to_a_host(pod_template, cluster.namespaces))
    shared = claims.shared(pod) if claims else {}
    return PodClass(key, node_filter_key, [], size, rank, constraints, matched_terms, is_plain, is_alone, shared)


def depths(classes: Iterable[PodClass]) -> dict[PodClass, int]:
    """0 for a class that follows none of the others, else one more than the classes that it follows."""
    depth = dict.fromkeys(classes, 0)
    followers = [c for c in depth if c.constraints.affinity]
    for _ in range(min(len(followers), 5)):
        for follower in followers:
            unmet = set(follower.constraints.affinity) - follower.matched_terms
            depth[follower] = max(
                (level + 1 for other, level in depth.items() if unmet & other.matched_terms), default=0
            )
    return depth
