"""What the schedulers of Kubernetes 1.35 and 1.36 read from a pod reaches them, and survives a snapshot."""

import pytest

from autoscaler.model.options import Options
from autoscaler.planning.scaleup.pod_classes import classify
from autoscaler.planning.simulation.manifests import pod_manifest, without_size_and_neighbours
from autoscaler.planning.state.cluster_state import ClusterState
from benchmarks.paper import bought

RESTART_ALL = [{"action": "RestartAllContainers"}]


def charged(paper):
    return paper.snapshot().pods["default/web-0"].template.requests["cpu"]


@pytest.mark.parametrize(
    ("asked", "has", "promised", "verdict", "cpu"),
    [
        ("1", "3", "1", "", 3000),
        ("1", "1", "2", "", 2000),
        ("3", "1", "1", "Deferred", 3000),
        ("3", "1", "2", "Infeasible", 2000),
    ],
)
@pytest.mark.parametrize("is_whole_pod", [True, False])
def test_a_resize_is_charged_at_its_largest_size(paper, is_whole_pod, asked, has, promised, verdict, cpu):
    size = {"resources": {"requests": {"cpu": asked}}}
    (pod,) = paper.pods("web", 1, "100m" if is_whole_pod else asked, **(size if is_whole_pod else {}))
    granted = {"resources": {"requests": {"cpu": has}}, "allocatedResources": {"cpu": promised}}
    pod["status"] |= granted if is_whole_pod else {"containerStatuses": [{"name": "main", **granted}]}
    pod["status"]["conditions"].append({"type": "PodResizePending", "status": "True", "reason": verdict})
    assert charged(paper) == cpu


def test_the_status_of_a_pod_without_a_size_of_its_own_adds_nothing(paper):
    (pod,) = paper.pods("web", 1, "1")
    pod["status"] |= {"resources": {"requests": {"cpu": "3"}}, "allocatedResources": {"cpu": "3"}}
    assert charged(paper) == 1000


def test_pods_that_need_a_declared_feature_are_asked_about_apart_and_with_that_need(paper):
    paper.pool("p")
    paper.pods("plain", 1)
    paper.pods("users", 1, hostNetwork=True, hostUsers=False)
    paper.pods("restarts", 1, initContainers=[{"name": "watcher", "restartPolicyRules": RESTART_ALL}])
    cluster = ClusterState(*paper.inputs(), Options(), (), {})
    classes = classify(cluster, cluster.nodes, cluster.pending, hidden_rules=False)
    assert len({each.node_filter_key for each in classes}) == 3
    asked = {each.pods[0].name: without_size_and_neighbours(pod_manifest(each.pods[0]))["spec"] for each in classes}
    assert asked["restarts-0"]["containers"][0]["restartPolicyRules"] == RESTART_ALL
    assert (asked["users-0"]["hostNetwork"], asked["users-0"]["hostUsers"]) == (True, False)
    assert bought(paper.plan()) == {"p": 1}
