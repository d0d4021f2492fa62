"""Groups pods that are equal for scheduling, so that the cost of a plan follows classes and not pods."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autoscaler.model.kinds import HOST, get_path
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.quantities import Resources
from autoscaler.planning.state.rules import Rules, Spread, Term, canonical, one_to_a_host, rules_of
from autoscaler.planning.state.sites import Sites, is_stand_in
from autoscaler.planning.state.survey import Survey
from autoscaler.planning.state.volumes import scheduled_volumes


@dataclass(eq=False)
class PodClass:
    key: tuple[object, ...]
    family: bytes
    """Equal for pods that may use the same nodes, apart from their size and from other pods."""
    pods: list[Pod]
    size: Resources
    """Requests and attachments."""
    rank: float
    """Who goes first when there is not room for all. Reserved room comes after every real pod."""
    rules: Rules
    marks: frozenset[Term]
    """The required terms, of any pod, that select these pods."""
    is_plain: bool
    """Whether nothing but a node's own pool and load decides if the pods fit there."""
    is_alone: bool
    """Whether no two of the pods can share a host."""

    @property
    def template(self) -> PodTemplate:
        return self.pods[0].template

    @property
    def kin(self) -> tuple[object, ...]:
        """Equal for classes that differ at most in size and rank."""
        return self.family, self.rules, self.marks

    @property
    def own_spreads(self) -> tuple[Spread, ...]:
        """The hard spreads that count these very pods."""
        return tuple(spread for spread in self.rules.spreads if spread.term in self.marks)

    @property
    def is_linked(self) -> bool:
        return bool(self.marks or self.rules.required)


Waiting = dict[PodClass, list[Pod]]


def load_id(shape: PodTemplate) -> str:
    """Names a kind of pod in stored loads. It must not change between releases, nor depend on other pods."""
    owner = shape.owner.name if shape.owner else ""
    return hashlib.blake2b(canonical((shape.namespace, owner, shape.requests)), digest_size=5).hexdigest()


def classify(survey: Survey, sites: Sites, pods: Sequence[Pod], *, hidden_rules: bool) -> list[PodClass]:
    """Most important and then largest first."""
    if not pods:
        return []
    shapes = {pod.template for pod in pods}
    terms = {term for shape in shapes for term in rules_of(shape).required}
    everywhere = [*sites.values(), *(template.site for template in survey.templates.values())]
    terms |= {
        term for shape in {p.template for site in everywhere for p in site.pods} for term in rules_of(shape).repelled
    }
    classes: dict[tuple[object, ...], PodClass] = {}
    by_shape: dict[PodTemplate, PodClass] = {}
    for pod in pods:
        if (found := by_shape.get(pod.template)) is None:
            made = _class_of(survey, pod, terms, hidden_rules)
            found = classes.setdefault(made.key, made)
            if not scheduled_volumes(pod.template.spec):
                by_shape[pod.template] = found
        found.pods.append(pod)
    return sorted(classes.values(), key=lambda c: (-c.rank, -c.size.get("cpu", 0), -c.size.get("memory", 0)))


def _class_of(survey: Survey, pod: Pod, terms: Iterable[Term], hidden_rules: bool) -> PodClass:
    shape, spec, rules = pod.template, pod.template.spec, rules_of(pod.template)
    wishes = canonical((spec.get("nodeSelector"), get_path(spec, "affinity", "nodeAffinity")))
    volumes = survey.volumes.likeness(pod)
    devices = (shape.namespace, spec["resourceClaims"], shape.claim_statuses) if "resourceClaims" in spec else None
    family = wishes + canonical((shape.scheduler, spec.get("tolerations"), sorted(rules.ports), volumes, devices))
    marks = frozenset(term for term in terms if term.matches(shape, survey.namespaces))
    rank = float("-inf") if is_stand_in(pod) else shape.priority
    size = shape.requests | survey.volumes.attachments(pod)
    key = (family, canonical(size), rank, rules, marks, shape.digest if hidden_rules else "")
    names_hosts = HOST.encode() in wishes or b"matchFields" in wishes
    is_plain = not (marks or rules.required or volumes or devices or names_hosts or hidden_rules)
    is_alone = bool(one_to_a_host(shape, survey.namespaces))
    return PodClass(key, family, [], size, rank, rules, marks, is_plain, is_alone)


def depths(classes: Iterable[PodClass]) -> dict[PodClass, int]:
    """0 for a class that follows none of the others, else one more than the classes that it follows."""
    depth = dict.fromkeys(classes, 0)
    followers = [c for c in depth if c.rules.attracted]
    for _ in range(min(len(followers), 5)):
        for follower in followers:
            unmet = set(follower.rules.attracted) - follower.marks
            depth[follower] = max((level + 1 for other, level in depth.items() if unmet & other.marks), default=0)
    return depth
