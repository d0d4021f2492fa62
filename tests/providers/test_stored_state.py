"""The pool state that the first release stored must open whole in every later one."""

import json

from autoscaler.providers.state import PoolState

BACKOFF = {"at": 10.0, "until": 310.0, "failures": 1, "code": "ResourceExhausted", "message": "none left"}
VERSION_1 = {
    "version": 1,
    "grown": 20.0,
    "shrunk": 5.0,
    "orders": [{"plan": "abc", "at": 20.0, "count": 2, "forPods": False, "newest": 3.0, "twins": ["m1"]}],
    "loads": [{"3903537cbd": 2}],
    "backoff": BACKOFF,
    "replacement": {"plan": "abc", "at": 20.0, "saving": 0.5, "nodes": {"n1": "uid-1"}, "counts": {"small": 2}},
    "replacementBackoff": BACKOFF,
    "epoch": 4,
}


def test_version_1_loses_nothing():
    assert json.loads(PoolState.from_json(json.dumps(VERSION_1)).to_json()) == VERSION_1
