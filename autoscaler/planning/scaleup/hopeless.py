"""Remembers the pods that nothing helps, so that they are not proved again until something changes that could."""

from collections.abc import Sequence

from autoscaler.model import kinds
from autoscaler.model.reasons import Reason
from autoscaler.planning.scaleup.classes import PodClass
from autoscaler.planning.state.market import Market
from autoscaler.planning.state.sites import Sites, fits
from autoscaler.planning.state.survey import Survey

_FOR_CLAIMS = (
    *(kinds.CLAIM, kinds.VOLUME, kinds.STORAGE_CLASS, kinds.CSI_DRIVER, kinds.STORAGE_CAPACITY, kinds.ATTACHMENT),
    *(kinds.RESOURCE_CLAIM, kinds.RESOURCE_SLICE, kinds.DEVICE_CLASS),
)


class Hopeless:
    def __init__(self) -> None:
        self._reasons: dict[object, Reason] = {}
        self._offers: object = None
        self._surroundings: object = None
        self._sites: Sites = {}

    def still(self, survey: Survey, sites: Sites, classes: Sequence[PodClass]) -> dict[PodClass, Reason]:
        """The classes for which the last verdict stands. The others are forgotten."""
        market = Market(survey, sites)
        offers = [(template.site, market.limit(name)) for name, template in survey.templates.items()]
        surroundings = [survey.namespaces, *(survey.snapshot.of(kind) for kind in _FOR_CLAIMS)]
        changed = [site for name, site in sites.items() if self._sites.get(name) is not site]
        is_quiet = not changed and len(sites) == len(self._sites) and surroundings == self._surroundings
        known = {c: self._reasons[c.key] for c in classes if c.key in self._reasons} if offers == self._offers else {}
        # A class may also be waiting for another pending pod, which is about to be placed.
        is_quiet = is_quiet and len(known) == len(classes)
        known = {
            c: reason
            for c, reason in known.items()
            if is_quiet or (c.is_plain and not any(fits(c.size, site.room) for site in changed))
        }
        self._reasons = {pod_class.key: reason for pod_class, reason in known.items()}
        self._offers, self._surroundings, self._sites = offers, surroundings, sites
        return known

    def note(self, classes: Sequence[PodClass], unplaced: dict[str, Reason]) -> None:
        """Only a round that placed nothing shows that the pods fail by themselves, and not for each other."""
        if all(pod.key in unplaced for pod_class in classes for pod in pod_class.pods):
            self._reasons |= {pod_class.key: unplaced[pod_class.pods[0].key] for pod_class in classes}
