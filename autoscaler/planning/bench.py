"""Asks the real scheduler about simulated nodes.

Each question brings the whole cluster as it should look. The simulator remembers what the scheduler has been sent,
and sends only the difference.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind, Obj, get_path, key_of
from autoscaler.model.pods import Pod, PodTemplate
from autoscaler.model.selectors import selects
from autoscaler.planning.folding import Focus
from autoscaler.planning.manifests import (
    aggregate_pod,
    device_holder,
    node_manifest,
    pod_manifest,
    without_size_and_neighbours,
)
from autoscaler.planning.objections import without_counts
from autoscaler.planning.state.rules import rules_of
from autoscaler.planning.state.sites import Site, Sites
from autoscaler.planning.state.survey import Survey
from autoscaler.planning.state.volumes import claim_keys, scheduled_volumes
from autoscaler.shadow.scheduler import Scheduler, Verdict

_MIRRORED = (kinds.VOLUME, kinds.STORAGE_CLASS, kinds.CSI_DRIVER, kinds.ATTACHMENT)
_FOR_SCORING = (kinds.SERVICE, kinds.REPLICATION_CONTROLLER, kinds.REPLICA_SET, kinds.STATEFUL_SET)
_FIRST_WITH_DEVICES = 34
_FOR_DEVICES = (kinds.RESOURCE_CLAIM, kinds.DEVICE_CLASS)


@dataclass
class _Shown:
    """What the scheduler has been sent of one node."""

    site: Site | None = None
    manifest: Obj = field(default_factory=dict)
    companions: Sequence[tuple[Kind, Obj]] = ()
    seats: dict[Pod, str] = field(default_factory=dict)
    """The pods that it sees one by one, with their keys in its view."""
    folded: Sequence[Pod] = ()
    lump: str = ""
    """The key of the one pod that stands for the aggregated ones."""


class Bench:
    def __init__(self, start: Callable[[], Scheduler], survey: Survey) -> None:
        """`start` is called when the scheduler is first needed, which for many plans is never."""
        self._start = start
        self._scheduler: Scheduler | None = None
        self._shown: dict[str, _Shown] = {}
        self._with_devices = False
        self._with_volumes = False
        self._allocated: set[tuple[Pod, str]] = set()
        """The guests, with their nodes, whose devices the scheduler counts as taken."""
        self._holders: list[str] = []
        self.survey = survey
        self._focus = Focus(survey, (), scoring=False)
        self._is_current = False

    def close(self) -> None:
        if self._scheduler:
            self._scheduler.close()

    def focus(self, survey: Survey, on_trial: Collection[PodTemplate], *, scoring: bool) -> None:
        """Name the pods that the following questions may be about. That decides which other pods are relevant."""
        focus = Focus(survey, on_trial, scoring=scoring)
        with_devices = any(map(survey.device_classes.needed_by, on_trial))
        if (focus.identity, with_devices) != (self._focus.identity, self._with_devices):
            for shown in self._shown.values():
                shown.site = None
        self._focus, self._with_devices, self.survey, self._is_current = focus, with_devices, survey, False
        self._with_volumes = any(scheduled_volumes(shape.spec) for shape in on_trial)

    def place(self, sites: Sites, trials: Sequence[tuple[Pod, str]]) -> tuple[Sites, list[Verdict]]:
        """Schedule each pod in turn, first on the node named with it, if any. Returns the sites with those bound."""
        if not trials:
            return sites, []
        scheduler = self._show(sites)
        verdicts = scheduler.place(
            [{**pod_manifest(pod), "status": {"nominatedNodeName": hint}} for pod, hint in trials]
        )
        landed = defaultdict(list)
        for (pod, _), verdict in zip(trials, verdicts, strict=True):
            if verdict.node:
                landed[verdict.node].append(pod)
                self._shown[verdict.node].seats[pod] = verdict.key
                if self._needs_devices(pod):
                    self._allocated.add((pod, verdict.node))
            else:
                verdict.message = without_counts(_with_real_name(verdict, pod))
        sites = sites | {name: sites[name].hosting(pods) for name, pods in landed.items()}
        for name in landed:
            self._shown[name].site = sites[name]
        return sites, verdicts

    def ask(self, sites: Sites, pods: Sequence[Pod], *, alone: bool = False) -> list[Verdict]:
        """Every node that each pod could use. With `alone`, whatever its size and whatever other pods are near."""
        if not pods:
            return []
        scheduler = self._show(_without_catch_all_anti_affinity(sites) if alone else sites)
        verdicts = scheduler.ask(
            [without_size_and_neighbours(pod_manifest(pod)) if alone else pod_manifest(pod) for pod in pods]
        )
        for pod, verdict in zip(pods, verdicts, strict=True):
            verdict.message = _with_real_name(verdict, pod)
        return verdicts

    def _show(self, sites: Sites) -> Scheduler:
        scheduler = self._scheduler = self._scheduler or self._start()
        if not self._is_current:
            self._mirror(scheduler)
        for name in self._shown.keys() - sites.keys():
            shown = self._shown.pop(name)
            self._set_pods(scheduler, shown, name, (), ())
            self._set_companions(scheduler, shown, ())
            scheduler.view.delete(kinds.NODE, name)
        for name, site in sites.items():
            shown = self._shown.get(name) or self._shown.setdefault(name, _Shown())
            if shown.site is not site:
                self._update(scheduler, shown, site)
        for kind, obj in self.survey.volumes.provisioned(sites.values()):
            scheduler.view.put(kind, obj)
        self._hold_devices(scheduler, sites)
        return scheduler

    def _needs_devices(self, pod: Pod) -> bool:
        return self._with_devices and self.survey.device_classes.needed_by(pod.template)

    def _hold_devices(self, scheduler: Scheduler, sites: Sites) -> None:
        """Make the scheduler count the devices of exactly the pods that are planned on these nodes.

        It keeps its allocations only in memory, and cannot be told about any. So when they are lost or out of date,
        a new scheduler is started, and gets one small pod for each planned pod that allocates the same devices.
        """
        hosts = sites.values() if self._with_devices else ()
        guests = [(pod, site.name) for site in hosts for pod in site.guests if self._needs_devices(pod)]
        if set(guests) == self._allocated and not (guests and scheduler.starts_afresh):
            return
        for key in self._holders:
            scheduler.lift(key)
        scheduler.view.changed.add(kinds.RESOURCE_CLAIM)
        verdicts = scheduler.place([device_holder(pod, sites[name]) for pod, name in guests])
        self._allocated, self._holders = set(guests), [verdict.key for verdict in verdicts]

    def _mirror(self, scheduler: Scheduler) -> None:
        view, survey, snapshot = scheduler.view, self.survey, self.survey.snapshot
        for kind in (*_MIRRORED, *_FOR_SCORING):
            view.mirror(kind, snapshot.of(kind))
        if self._with_volumes:
            # Capacities change with every new volume, and each change restarts the scheduler. Only pods with
            # volumes are judged by them, so for all others the old ones may stay.
            view.mirror(kinds.STORAGE_CAPACITY, snapshot.of(kinds.STORAGE_CAPACITY))
        for kind in _FOR_DEVICES:
            view.mirror(kind, snapshot.of(kind) if self._with_devices else {})
        shared = {k: s for k, s in snapshot.of(kinds.RESOURCE_SLICE).items() if not get_path(s, "spec", "nodeName")}
        view.mirror(kinds.RESOURCE_SLICE, shared if self._with_devices else {})
        view.mirror(kinds.CLAIM, survey.volumes.claims)
        namespaces = {
            name: {"metadata": {"name": name, "labels": labels}} for name, labels in survey.namespaces.items()
        }
        view.mirror(kinds.NAMESPACE, namespaces)
        self._is_current = True

    def _update(self, scheduler: Scheduler, shown: _Shown, site: Site) -> None:
        focus, seats = self._focus, shown.seats
        single: list[Pod] = []
        folded: list[Pod] = []
        for pod in site.pods:
            (single if focus[pod.template] or (seats and pod in seats) else folded).append(pod)
        manifest = node_manifest(site, len(folded))
        if self._with_devices and knows_devices(scheduler.binary.minor):
            for resource in site.counted_resources:
                manifest["status"]["allocatable"].pop(resource, None)
        if manifest != shown.manifest:
            scheduler.view.put(kinds.NODE, manifest)
        companions = [pair for pair in site.companions if self._with_devices or pair[0] is kinds.CSI_NODE]
        self._set_companions(scheduler, shown, companions)
        self._set_pods(scheduler, shown, site.name, single, folded)
        shown.site, shown.manifest = site, manifest

    def _set_companions(self, scheduler: Scheduler, shown: _Shown, companions: Sequence[tuple[Kind, Obj]]) -> None:
        if companions != shown.companions:
            for kind, obj in shown.companions:
                scheduler.view.delete(kind, key_of(obj))
            for kind, obj in companions:
                scheduler.view.put(kind, obj)
            shown.companions = companions

    def _set_pods(
        self, scheduler: Scheduler, shown: _Shown, node_name: str, single: Sequence[Pod], folded: Sequence[Pod]
    ) -> None:
        for pod in shown.seats.keys() - set(single):
            self._lift(scheduler, pod, shown.seats.pop(pod))
        for pod in single:
            if pod not in shown.seats:
                shown.seats[pod] = scheduler.seat(pod_manifest(pod), node_name)
        if folded != shown.folded:
            scheduler.lift(shown.lump)
            shown.folded = folded
            shown.lump = scheduler.seat(aggregate_pod(folded), node_name) if folded else ""

    def _lift(self, scheduler: Scheduler, pod: Pod, key: str) -> None:
        """Take a pod away, along with the volumes that the scheduler assumed for it."""
        view = scheduler.view
        scheduler.lift(key)
        if unbound := [claim for claim in claim_keys(pod) if self.survey.volumes.is_unbound(claim)]:
            for claim in unbound:
                view.put(kinds.CLAIM, self.survey.volumes.claims[claim])
            for volume in list(view.of(kinds.VOLUME).values()):
                if get_path(volume, "status", "phase") == "Available":
                    view.put(kinds.VOLUME, volume)


def _with_real_name(verdict: Verdict, pod: Pod) -> str:
    return verdict.message.replace(verdict.key.partition("/")[2], pod.name)


def _without_catch_all_anti_affinity(sites: Sites) -> Sites:
    """Leave out the pods whose anti-affinity even selects a pod without labels, by `NotIn` or `DoesNotExist`.

    To ask about a pod regardless of its neighbours, we strip its labels. That gets it past all other anti-affinities.
    """
    shapes = {pod.template for site in sites.values() for pod in site.pods}
    catch_all = {shape for shape in shapes if any(selects(term.selector, {}) for term in rules_of(shape).repelled)}
    if not catch_all:
        return sites
    keys = {name: {pod.key for pod in site.pods if pod.template in catch_all} for name, site in sites.items()}
    return {name: site.without(keys[name]) if keys[name] else site for name, site in sites.items()}


def knows_devices(version: str) -> bool:
    """Whether a scheduler of that version can allocate the devices that we show it."""
    return int(version.split(".")[1].rstrip("+")) >= _FIRST_WITH_DEVICES
