"""Proves a drain once more, against the cluster as it is just before the drain starts."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from autoscaler.model.marks import CLOSED_TAINT, DRAIN_TAINT
from autoscaler.model.plan import DrainProof, Stage
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.bench import Bench
from autoscaler.planning.deadline import Deadline
from autoscaler.planning.scaledown.candidates import Candidates
from autoscaler.planning.scaledown.rehearsal import evict, prepare, without_unready_room
from autoscaler.planning.scaledown.repack import eviction_order
from autoscaler.planning.scaledown.staging import Staged, stage
from autoscaler.planning.state.sites import Site, Sites, Standing, is_stand_in
from autoscaler.planning.state.survey import Survey


def prove_drain(
    bench: Bench,
    survey: Survey,
    sites: Sites,
    rules: Candidates,
    names: Sequence[str],
    fresh: Collection[str],
    hidden_rules: bool,
    deadline: Deadline,
) -> DrainProof:
    """`sites` hold the pending pods already: a drain must not take their room."""
    refused = {name: Reason(Code.NOT_MANAGED, "the node is gone") for name in names if name not in sites}
    spent = rules.spent_already()
    for name in names:
        if name in refused:
            continue
        if reason := rules.protection(sites[name]) or rules.limit_reached(spent, sites[name]):
            refused[name] = reason
        else:
            spent = rules.spend(spent, sites[name])
    fresh = [name for name in fresh if name in sites and sites[name].standing is not Standing.UNUSABLE]
    # The rehearsal taints the nodes that go. Those that stay lose their taint before any pod is evicted.
    sites = sites | {name: _without_taint(sites[name], DRAIN_TAINT) for name in names if name in sites}
    sites |= {name: replace(_without_taint(sites[name], CLOSED_TAINT), standing=Standing.ARRIVING) for name in fresh}
    sites = without_unready_room(sites)
    allowed = [name for name in names if name not in refused]
    sites = prepare(bench, survey, sites, [pod for name in allowed for pod in rules.successors(sites[name])])

    def rehearse(going: Sequence[str]) -> Staged:
        if fresh:
            return stage(bench, sites, rules, going, fresh, hidden_rules, deadline)
        return _node_by_node(bench, sites, rules, going)

    going, stages, stuck = _those_that_can_go(allowed, rehearse)
    planned = {key for one in stages for key in one.pods}
    evicted = (pod for name in going for pod in rules.evicted(sites[name]) if not is_stand_in(pod))
    if expendable := [pod.key for pod in evicted if pod.key not in planned]:
        stages = [*stages, Stage(pods=expendable)]
    return DrainProof(nodes=going, stages=stages, refused=refused | stuck)


def _those_that_can_go(
    names: Sequence[str], rehearse: Callable[[Sequence[str]], Staged]
) -> tuple[list[str], list[Stage], dict[str, Reason]]:
    """Returns the nodes that can go together, the stages of their drain, and why the others stay."""
    refused: dict[str, Reason] = {}
    stages: list[Stage] = []
    # A node that stays after all changes where the others' pods go, so the proof starts over without it.
    while going := [name for name in names if name not in refused]:
        staged = rehearse(going)
        if not staged.refused:
            stages = staged.stages
            break
        refused |= staged.refused
    # A refused node stays and loses its taint. The nodes that were refused before it could not use its room, so all
    # but the last get another try.
    for doubtful in list(refused)[:-1]:
        more = [name for name in names if name in going or name == doubtful]
        if not (staged := rehearse(more)).refused:
            going, stages = more, staged.stages
            del refused[doubtful]
    return going, stages, refused


def _without_taint(site: Site, key: str) -> Site:
    return replace(site, api_node=site.api_node.without_taint(key))


def _node_by_node(bench: Bench, sites: Sites, rules: Candidates, going: Sequence[str]) -> Staged:
    sites = sites | {name: sites[name].shut() for name in going}
    keys = []
    for name in going:
        pods = eviction_order(rules.successors(sites[name]))
        sites, refused = evict(bench, sites, pods)
        if refused:
            return Staged(sites, [], refused)
        keys += [pod.key for pod in pods if not is_stand_in(pod)]
    return Staged(sites, [Stage(pods=keys)] if keys else [], {})
