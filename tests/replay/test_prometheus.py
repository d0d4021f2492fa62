"""Reads a past load from a real Prometheus, which is filled with series as kube-state-metrics documents them."""

import gzip
import json
import socket
import subprocess
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from benchmarks.paper import Paper
from tests.advice.samples import catalogue_file, cluster_file, run
from tests.manual import Reader, commands_of
from tests.support import require

HOUR, GIB = 3600, 2**30
NOW = int(time.time()) // 60 * 60
START = NOW - 4 * HOUR
TEAM = {"key": "team", "operator": "Equal", "value": "x", "effect": "NoSchedule"}


def series():
    """In OpenMetrics' form, scraped once a minute by two replicas of kube-state-metrics."""
    lines = defaultdict(list)

    def pod(name, owner, start, end, containers, finished=None, init=(), toleration=None, cluster="ours"):
        def add(metric, value, /, since=start, until=end, **labels):
            for instance in "12":
                whole = {
                    "namespace": "shop",
                    "pod": name,
                    "uid": f"uid-{name}",
                    "cluster": cluster,
                    "instance": instance,
                }
                text = ",".join(f'{key}="{value}"' for key, value in (whole | labels).items())
                times = range(START + since, START + until + 1, 60)
                lines[metric] += [f"{metric}{{{text}}} {value(at - START)} {at}" for at in times]

        def requests(metric, container, cpu, memory, **labels):
            for resource, unit, amount in (("cpu", "core", cpu), ("memory", "byte", memory)):
                add(metric, lambda _, a=amount: a, container=container, resource=resource, unit=unit, **labels)

        kind, _, owner_name = owner.partition("/")
        add(
            "kube_pod_owner",
            lambda _: 1,
            owner_kind=kind,
            owner_name=owner_name,
            owner_is_controller="true" if kind else "",
        )
        add("kube_pod_status_phase", lambda at: int(not finished or at < finished), phase="Running")
        add("kube_pod_status_phase", lambda at: int(bool(finished) and at >= finished), phase="Succeeded")
        for index, size in enumerate(containers):  # A series gets another `node` when its pod is bound.
            requests("kube_pod_container_resource_requests", f"c{index}", *size, node="", until=start)
            requests("kube_pod_container_resource_requests", f"c{index}", *size, node="n", since=start + 60)
        for index, (policy, *size) in enumerate(init):
            requests("kube_pod_init_container_resource_requests", f"i{index}", *size, node="n")
            add("kube_pod_init_container_info", lambda _: 1, container=f"i{index}", restart_policy=policy)
        if toleration:
            add("kube_pod_tolerations", lambda _: 1, **toleration)

    pod("web-1", "ReplicaSet/web-abc", 0, 4 * HOUR, [(0.5, GIB), (0.25, GIB)], init=[("Always", 0.25, GIB)])
    pod("db-0", "StatefulSet/db", HOUR, 4 * HOUR, [(0.5, GIB)], init=[("", 2, 0)], toleration=TEAM)
    pod("job-x", "Job/job", HOUR, 4 * HOUR, [(3, GIB)], finished=2 * HOUR)
    pod("bare", "", 3 * HOUR, 3 * HOUR + 600, [(0.1, GIB)])
    pod("logs-a", "DaemonSet/logs", 0, 4 * HOUR, [(0.2, GIB)])
    pod("theirs", "ReplicaSet/other", 0, 4 * HOUR, [(64, GIB)], cluster="theirs")
    return "\n".join([*(line for each in lines.values() for line in each), "# EOF\n"])


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It allows so few samples in one query that four hours must be read in pieces."""
    require("prometheus", "to read a history from it")
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "series").write_text(series())
    (folder / "prometheus.yml").touch()
    subprocess.run(["promtool", "tsdb", "create-blocks-from", "openmetrics", "-q", "series"], cwd=folder, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = [f"--web.listen-address={address}", "--query.max-samples=3000", "--config.file=prometheus.yml"]
    with subprocess.Popen(
        ["prometheus", *flags, "--storage.tsdb.path=data", "--log.level=error"], cwd=folder
    ) as server:
        while server.poll() is None and not is_ready(address):
            time.sleep(0.1)
        yield f"http://{address}"
        server.terminate()


def is_ready(address):
    try:
        return httpx.get(f"http://{address}/-/ready").is_success
    except httpx.TransportError:
        return False


@pytest.fixture
def guarded(prometheus):
    """Behind a proxy that wants a token. Gives its URL, and the statuses that Prometheus has answered with."""
    statuses = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status, answer = self.rfile.read(int(self.headers["Content-Length"])), 401, b""
            if self.headers["Authorization"] == "Bearer secret":
                reply = httpx.post(
                    prometheus + self.path, content=body, headers={"Content-Type": self.headers["Content-Type"]}
                )
                statuses.append(status := reply.status_code)
                answer = reply.content
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", statuses
        server.shutdown()


@pytest.fixture
def pools(tmp_path):
    paper = Paper()
    paper.pool("p")
    return cluster_file(tmp_path, paper.objects)


def test_the_load_is_read_in_pieces_saved_and_replayed_to_the_same_result(guarded, pools, tmp_path):
    url, statuses = guarded
    (tmp_path / "token").write_text("secret\n")
    flags = "--prometheus", url, "--since=1d", "--prometheus-token-file=token", '--prometheus-selector=cluster="ours"'
    replay = json.loads(run("replay", *flags, "-f", pools, "--save-history=saved", "-ojson", cwd=tmp_path).stdout)
    assert set(statuses) == {200, 422}
    first, *later = map(json.loads, gzip.decompress((tmp_path / "saved").read_bytes()).splitlines())

    changes = [(entry["at"] - START, *each) for entry in (first, *later) for each in entry.get("load", {}).items()]
    assert [(at, key.split()[0], count.get("pods", 0)) for at, key, count in changes] == [
        (0, "shop/web-1", 1),
        (HOUR, "shop/db-0", 1),
        (HOUR, "shop/job-x", 1),
        (2 * HOUR - 30, "shop/job-x", 0),
        (3 * HOUR, "shop/bare", 1),
        (3 * HOUR + 630, "shop/bare", 0),
    ]
    shapes = [first["shapes"][count["shape"]] for _, _, count in changes if count]
    specs = [shape["template"]["spec"] for shape in shapes]
    assert [shape.get("movesAs") for shape in shapes] == ["Deployment", "StatefulSet", None, None]
    assert [spec["containers"][0]["resources"]["requests"] for spec in specs[:2]] == [
        {"cpu": "1", "memory": "3Gi"},
        {"cpu": "2", "memory": "1Gi"},
    ]
    assert (specs[1]["tolerations"], list(first["objects"])) == ([TEAM], ["DaemonSet shop/logs"])

    assert (replay["seconds"], replay["pods"]["neverRan"], replay["cost"]["paid"]) == (4 * HOUR, 0, None)
    assert 5 < replay["cost"]["total"] < 6
    assert "has pods for only the last 4h" in replay["warnings"][0]
    again = json.loads(run("replay", "--history=saved", "-ojson", cwd=tmp_path).stdout)
    assert again["cost"] == replay["cost"]


def test_advice_from_prometheus(prometheus, pools, tmp_path):
    flags = "--prometheus", prometheus, "--since=5h", '--prometheus-selector={cluster="ours"}', "-f", pools
    advice = json.loads(run("advise", *flags, "--catalogue", catalogue_file(tmp_path, "c.4,4,8,0.5"), "-ojson").stdout)
    assert (advice["types"], advice["cost"]["advised"]) == (["c.4"], pytest.approx(advice["cost"]["current"] / 2, 0.02))


def test_each_failure_names_its_cause(prometheus, guarded, pools):
    def cause(code, url, *flags):
        return run("replay", "--prometheus", url, "--since=1h", "-f", pools, *flags, code=code).stderr

    assert "status 401: Unauthorized, and no answer of its API; check --prometheus-token-file" in cause(1, guarded[0])
    assert "has no kube_pod_container_resource_requests series" in cause(2, prometheus, '--prometheus-selector=a="b"')
    assert "parse error" in cause(1, prometheus, "--prometheus-selector=a==")
    assert "--since: '2 weeks' is not a duration" in cause(2, prometheus, "--since=2 weeks")
    assert "is not a URL" in cause(2, prometheus.removeprefix("http://"))
    refused = cause(1, f"{prometheus.replace('//', '//user:password@')}/elsewhere")
    assert "status 404" in refused
    assert "password" not in refused


async def test_the_manuals_command(sandbox, prometheus, tmp_path, daemons):
    await sandbox.add_pool("p")
    lines = commands_of("savings.md")
    at = next(at for at, line in enumerate(lines) if "$PROMETHEUS" in line)
    outputs = await Reader(sandbox, tmp_path, daemons, PROMETHEUS=prometheus).follow(lines[at - 1 : at + 1])
    assert "Of 5 pods" in outputs[lines[at]] and (tmp_path / "history.gz").exists()
