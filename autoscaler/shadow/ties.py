"""Takes the chance out of the scheduler's choice between equally good nodes, so that a replay can be repeated.

Every weight of its plugins is multiplied alike, which changes no order. An extender of ours then gives each node a few
points of its own: too few to pass a better node, and enough to end any tie.
"""

import hashlib
from collections.abc import Sequence

from autoscaler.model.kinds import Obj, get_path

TIES_PATH = "/ties"
# The scheduler multiplies an extender's points by ten, so this is enough for 10,000 nodes.
_SCALE = 100_000
_WITH_WEIGHTS = ("multiPoint", "score")


def with_fixed_ties(config: Obj, completed: Obj, shadow_url: str) -> Obj:
    """`completed` is the same configuration as the scheduler writes it, with the plugins and weights of its release."""
    plugins = {profile["schedulerName"]: profile["plugins"] for profile in completed["profiles"]}
    profiles = [_scaled(profile, plugins[profile["schedulerName"]]) for profile in config["profiles"]]
    tie_breaker = {"urlPrefix": shadow_url, "prioritizeVerb": TIES_PATH.lstrip("/"), "nodeCacheCapable": True}
    extenders = [each | {"weight": each.get("weight", 0) * _SCALE} for each in config["extenders"]]
    extenders.append(tie_breaker | {"weight": 1, "httpTimeout": "60s"})
    # With several threads, chance decides which nodes of a large cluster are looked at.
    return config | {"profiles": profiles, "extenders": extenders, "parallelism": 1}


def _scaled(profile: Obj, completed: Obj) -> Obj:
    plugins = dict(profile["plugins"])
    for point in _WITH_WEIGHTS:
        enabled = get_path(completed, point, "enabled", default=())
        scaled = [each | {"weight": (each.get("weight") or 1) * _SCALE} for each in enabled]
        plugins[point] = plugins.get(point, {}) | {"enabled": scaled}
    return profile | {"plugins": plugins}


def points(pod: str, nodes: Sequence[str]) -> list[Obj]:
    """The extender's answer. It looks as random as the scheduler's own choice, and depends on the names alone."""
    name = pod.rpartition(".")[0]  # The rest counts the questions, which may have to be repeated.
    drawn = sorted(nodes, key=lambda node: hashlib.blake2b(f"{node} {name}".encode(), digest_size=8).digest())
    return [{"Host": node, "Score": score} for score, node in enumerate(drawn)]
