"""Which pods the scheduler must see one by one. The rest of a node's pods are shown as one lump of requests."""

from collections.abc import Iterable

from autoscaler.model import kinds
from autoscaler.model.kinds import get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.planning.state.rules import Term, containers_of, rules_of
from autoscaler.planning.state.survey import Survey
from autoscaler.planning.state.volumes import scheduled_volumes


class Focus(dict[PodTemplate, bool]):
    """Maps a shape to whether it can matter to the pods on trial through more than its requests."""

    def __init__(self, survey: Survey, on_trial: Iterable[PodTemplate], *, scoring: bool) -> None:
        """With `scoring`, also keep all that the scheduler looks at when it chooses among the nodes that fit."""
        shapes = set(on_trial)
        terms = {term for shape in shapes for term in rules_of(shape).required}
        if scoring:
            terms |= {term for shape in shapes for term in rules_of(shape).preferred}
            # By default the scheduler spreads a pod away from those of its controller and of its services.
            services = (
                Term.of(service["metadata"]["namespace"], {"labelSelector": {"matchLabels": selector}})
                for service in survey.snapshot.of(kinds.SERVICE).values()
                if (selector := get_path(service, "spec", "selector"))
            )
            terms |= {term for term in services if any(term.matches(shape, survey.namespaces) for shape in shapes)}
        owners = {shape.owner for shape in shapes if shape.owner and scoring}
        self._terms, self._owners, self._scoring, self._namespaces = terms, owners, scoring, survey.namespaces
        self.identity = (terms, owners, scoring, survey.namespaces if terms else None)

    def __missing__(self, shape: PodTemplate) -> bool:
        rules = rules_of(shape)
        self[shape] = matters = bool(
            rules.repelled
            or rules.ports
            or scheduled_volumes(shape.spec)
            or (self._scoring and self._is_scored(shape))
            or any(term.matches(shape, self._namespaces) for term in self._terms)
        )
        return matters

    def _is_scored(self, shape: PodTemplate) -> bool:
        rules = rules_of(shape)
        # For scoring, a container without a request is charged a default one, which a sum would lose.
        unsized = any(
            not {"cpu", "memory"} <= get_path(container, "resources", "requests", default={}).keys()
            for container in containers_of(shape.spec)
        )
        return bool(rules.attracted or rules.preferred or unsized or shape.owner in self._owners)
