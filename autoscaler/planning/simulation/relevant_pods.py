"""Which pods the scheduler must see one by one. The rest of a node's pods are shown as one aggregate pod."""

from collections.abc import Iterable

from autoscaler.model import kinds
from autoscaler.model.kinds import get_path
from autoscaler.model.pods import PodTemplate
from autoscaler.planning.state.cluster_state import ClusterState
from autoscaler.planning.state.constraints import Term, TermIndex, constraints_of, containers_of
from autoscaler.planning.state.volumes import scheduled_volumes


class RelevantPods(dict[PodTemplate, bool]):
    """Maps a pod template to whether it can matter to the pods to schedule through more than its requests."""

    def __init__(self, cluster: ClusterState, to_schedule: Iterable[PodTemplate], *, scoring: bool) -> None:
        """With `scoring`, also keep all that the scheduler looks at when it chooses among the nodes that fit."""
        templates = set(to_schedule)
        terms = {term for template in templates for term in constraints_of(template).required}
        if scoring:
            terms |= {term for template in templates for term in constraints_of(template).preferred}
            # By default the scheduler spreads a pod away from those of its controller and of its services.
            services = (
                Term.of(service["metadata"]["namespace"], {"labelSelector": {"matchLabels": selector}})
                for service in cluster.snapshot.of(kinds.SERVICE).values()
                if (selector := get_path(service, "spec", "selector"))
            )
            terms |= {
                term for term in services if any(term.matches(template, cluster.namespaces) for template in templates)
            }
        owners = {template.owner for template in templates if template.owner and scoring}
        self._terms, self._owners, self._scoring = TermIndex(terms, cluster.namespaces), owners, scoring
        self.identity = (terms, owners, scoring, cluster.namespaces if terms else None)

    def __missing__(self, template: PodTemplate) -> bool:
        constraints = constraints_of(template)
        self[template] = matters = bool(
            constraints.anti_affinity
            or constraints.ports
            or scheduled_volumes(template.spec)
            or (self._scoring and self._is_scored(template))
            or self._terms.selecting(template)
        )
        return matters

    def _is_scored(self, template: PodTemplate) -> bool:
        constraints = constraints_of(template)
        # For scoring, a container without a request is charged a default one, which a sum would lose.
        unsized = any(
            not {"cpu", "memory"} <= get_path(container, "resources", "requests", default={}).keys()
            for container in containers_of(template.spec)
        )
        return bool(constraints.affinity or constraints.preferred or unsized or template.owner in self._owners)
