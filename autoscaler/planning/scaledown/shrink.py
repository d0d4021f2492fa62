"""Decides which nodes go because their pods fit on the others. All removals are judged together."""

from collections.abc import Mapping, Sequence

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.bench import Bench
from autoscaler.planning.deadline import Deadline
from autoscaler.planning.scaledown.candidates import Candidates, Spent, movers
from autoscaler.planning.scaledown.rehearsal import evict, prepare, without_unready_room
from autoscaler.planning.scaledown.repack import Repack, eviction_order
from autoscaler.planning.state.market import Market
from autoscaler.planning.state.sites import Site, Sites, Standing
from autoscaler.planning.state.survey import Survey


class Shrink:
    def __init__(self, bench: Bench, survey: Survey, sites: Sites, rules: Candidates, deadline: Deadline) -> None:
        self.bench, self.survey, self.rules, self.deadline = bench, survey, rules, deadline
        self.sites = without_unready_room(sites)
        self.spent = rules.spent_already()
        self.removed: list[str] = []
        self.replaced: set[str] = set()
        """Those of the removed nodes whose pods need new machines."""
        self.kept: dict[str, Reason] = {}
        self.movable: list[str] = []
        """The nodes that no rule protects, whether or not they go."""

    def run(self, holds: Mapping[str, Reason], preferred: Sequence[str], most_pods: int) -> None:
        real = [site for site in self.sites.values() if not site.is_virtual]
        self.kept = {site.name: reason for site in real if (reason := self.rules.objection(site, holds))}
        self.movable = [site.name for site in real if site.name not in self.kept]
        if not self.movable:
            return
        leavers = [site for site in real if site.name in self.kept and self.kept[site.name].reason is Code.LEAVING]
        successors = [pod for site in (*leavers, *self._candidates()) for pod in self.rules.successors(site)]
        self.sites = prepare(self.bench, self.survey, self.sites, successors)
        self._make_room_for(leavers)
        # A drain that the scheduler refuses frees room that the first proposal had given away, so propose again.
        repack = Repack(self.survey, self.rules, preferred, self.deadline.checkpoint)
        while candidates := self._candidates():
            allowed = max(1, most_pods - self._moved()) if most_pods else 0
            chosen, reasons = repack.propose(self.sites, candidates, self.spent, allowed)
            refused = self._drain(chosen)
            # A refused node stays and loses its taint. The nodes that were refused before it could not use its room,
            # so all but the last get another try.
            for name in refused[:-1]:
                self.deadline.checkpoint()
                del self.kept[name]
                self._drain([name])
            if not refused or self.deadline.has_passed:
                self.kept |= reasons
                return

    def record_replacement(self, names: Sequence[str], sites: Sites, spent: Spent) -> None:
        """The nodes with these names go too. `sites` and `spent` are the result."""
        self.sites, self.spent = sites, spent
        self.removed += names
        self.replaced = set(names)
        self.kept = {name: reason for name, reason in self.kept.items() if name not in self.replaced}

    def price_and_moves(self) -> tuple[float, int]:
        """The change in price, and how many pods it moves."""
        saved = sum(self.survey.pools[self.sites[name].pool].price for name in self.removed)
        return round(Market(self.survey, self.sites).price - saved, 9), self._moved()

    def _moved(self) -> int:
        return sum(len(movers(self.survey.sites[name], self.survey)) for name in self.removed)

    def _candidates(self) -> list[Site]:
        gone = set(self.removed)
        return [self.sites[name] for name in self.movable if name not in self.kept and name not in gone]

    def _make_room_for(self, leavers: Sequence[Site]) -> None:
        """The pods of nodes that are going already come first, and the nodes that they will land on must stay."""
        pods = [pod for site in leavers for pod in self.rules.successors(site) if self.rules.can_ask_about(pod)]
        self.sites, _ = evict(self.bench, self.sites, eviction_order(pods))
        for site in self._candidates():
            if guest := next((pod for pod in site.guests if pod.node), None):
                self.kept[site.name] = Reason(Code.NEEDED, f"pod {guest.key} is to move here from {guest.node}")

    def _drain(self, chosen: Sequence[str]) -> list[str]:
        """Taint them all, then drain one after another. Returns those that failed, undone as the daemon undoes them."""
        self.sites = self.sites | {name: self.sites[name].shut() for name in chosen}
        refused = []
        for name in chosen:
            site = self.sites[name]
            if reason := self._remove(site):
                refused.append(name)
                self.kept[name] = reason
                self.sites = self.sites | {name: site.shut(site.standing is not Standing.READY)}
        return refused

    def _remove(self, site: Site) -> Reason | None:
        if reason := self.rules.limit_reached(self.spent, site):
            return reason
        sites, refused = evict(self.bench, self.sites, eviction_order(self.rules.successors(site)))
        if not refused:
            self.sites, self.spent = sites, self.rules.spend(self.spent, site)
            self.removed.append(site.name)
        return refused.get(site.name)
