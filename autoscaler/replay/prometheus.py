"""Reads a cluster's past pods from the series of kube-state-metrics in a Prometheus.

Prometheus sums up each piece of time, so that an answer has one row for each pod and not one for each sample. A piece
that is too much for the server is halved.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import msgspec

from autoscaler.inputs.text import opened
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import GPU
from autoscaler.model.quantities import Resources

MOST_PODS = 1_000_000
LOOKBACK = 300
"""For how many seconds Prometheus takes a series' last sample to hold."""
STEP = 30
_LONGEST_PIECE, _SHORTEST_PIECE = 6 * 3600, 2 * STEP
_TIMEOUT = 150.0
_TRIES = 3
_TOO_MUCH = re.compile(r"too many|exceed|limit|timed? ?out|deadline", re.IGNORECASE)
_RESOURCES = {"cpu": "cpu", "memory": "memory", "nvidia_com_gpu": GPU}
_POD = "namespace, pod, uid"

_Labels = dict[str, str]


class _Sample(msgspec.Struct):
    metric: _Labels
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[_Sample]


class _Reply(msgspec.Struct):
    status: str
    data: _Vector | None = None
    error: str = ""
    warnings: list[str] = []


class _TooMuch(ClusterError):
    pass


@dataclass(slots=True)
class SeenPod:
    first: float
    last: float
    """The times of its first and last sample before it had finished."""
    requests: Resources = field(default_factory=dict)
    owner: tuple[str, str] = ("", "")
    """Its kind and name."""
    tolerations: frozenset[tuple[str, ...]] = frozenset()
    """Each has the key, operator, value and effect."""


SeenPods = dict[tuple[str, str, str], SeenPod]
"""By namespace, name and UID."""


@dataclass(frozen=True)
class Prometheus:
    url: str
    token_file: Path | None = None
    selector: str = ""
    """Label matchers that pick one cluster's series."""

    @property
    def name(self) -> str:
        """Without a password."""
        return re.sub(r"//.*@", "//", self.url)

    def pods(
        self, start: float, end: float, warn: Callable[[str], None], on_progress: Callable[[float], None]
    ) -> SeenPods:
        if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", self.url):
            raise InputError(f"--prometheus: {self.name!r} is not a URL (such as http://localhost:9090)")
        found: SeenPods = {}
        at, piece = start, _LONGEST_PIECE
        with httpx.Client(headers=self._headers(), timeout=_TIMEOUT) as client:
            while at < end:
                until = min(at + piece, end)
                try:
                    _Piece(_Server(client, self, warn), self.selector, at, until).read_into(found)
                except _TooMuch as error:
                    if (piece := min(piece, round(until - at)) // 2) < _SHORTEST_PIECE:
                        raise ClusterError(str(error)) from None
                    continue
                if len(found) > MOST_PODS:
                    raise InputError(f"--since: that time has more pods than the limit of {MOST_PODS:,}")
                at = until
                on_progress((at - start) / (end - start))
        return found

    def _headers(self) -> dict[str, str]:
        if not self.token_file:
            return {}
        with opened(self.token_file) as data:
            if not re.fullmatch(rb"[!-~]+", token := data.strip().removeprefix(b"Bearer ")):
                raise InputError(f"{self.token_file}: expected a token on one line")
        return {"Authorization": f"Bearer {token.decode()}"}


@dataclass(frozen=True)
class _Server:
    client: httpx.Client
    prometheus: Prometheus
    warn: Callable[[str], None]

    def query(self, expression: str, at: float, tries: int = _TRIES) -> list[_Sample]:
        where = f"Prometheus at {self.prometheus.name}"
        try:
            url = f"{self.prometheus.url.rstrip('/')}/api/v1/query"
            response = self.client.post(url, data={"query": expression, "time": str(at)})
        except httpx.ReadTimeout:
            raise _TooMuch(f"{where} does not answer in time") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if tries > 1:
                return self.query(expression, at, tries - 1)
            raise ClusterError(f"{where} cannot be reached: {error}") from None
        try:
            reply = msgspec.json.decode(response.content, type=_Reply)
        except msgspec.DecodeError:
            reply = _Reply("error", error=f"{response.reason_phrase}, and no answer of its API")
        if reply.status == "success" and reply.data:
            for warning in reply.warnings:
                self.warn(f"{where}: {warning}")
            return reply.data.result
        cause = f"{where} answers with status {response.status_code}: {reply.error[:300]}"
        if response.status_code in (401, 403):
            raise ClusterError(f"{cause}; check --prometheus-token-file")
        if _TOO_MUCH.search(reply.error):
            raise _TooMuch(cause)
        if response.status_code >= 500 and tries > 1:
            return self.query(expression, at, tries - 1)
        raise ClusterError(cause)


@dataclass(frozen=True)
class _Piece:
    server: _Server
    selector: str
    start: float
    end: float

    def read_into(self, pods: SeenPods) -> None:
        """Reading a piece again, whole or in part, changes nothing."""
        requests = self._series("kube_pod_container_resource_requests")
        finished = self._series("kube_pod_status_phase", 'phase=~"Succeeded|Failed"')
        sampled = f"max by ({_POD}) (timestamp({requests}) or timestamp({self._series('kube_pod_owner')}))"
        times = f"({sampled} unless on ({_POD}) {finished} == 1)[{round(self.end - self.start) + STEP}s:{STEP}s]"
        for function in ("min_over_time", "max_over_time"):
            if not (samples := self.server.query(f"{function}({times})", self.end)):
                return
            for sample in samples:
                at = float(sample.value[1])
                pod = pods.setdefault(_key(sample.metric), SeenPod(at, at))
                pod.first, pod.last = min(pod.first, at), max(pod.last, at)
        self._read_requests(pods)
        for pod, labels, _ in self._rows(pods, self._ever("kube_pod_owner", 'owner_is_controller!="false"')):
            pod.owner = labels.get("owner_kind", ""), labels.get("owner_name", "")
        for pod, labels, _ in self._rows(pods, self._ever("kube_pod_tolerations", 'key!~"node.kubernetes.io/.*"')):
            pod.tolerations |= {tuple(labels.get(each, "") for each in ("key", "operator", "value", "effect"))}

    def _read_requests(self, pods: SeenPods) -> None:
        """As the scheduler counts them: the containers and sidecars together, or else the largest init container."""
        resources, container = f'resource=~"{"|".join(_RESOURCES)}"', f"{_POD}, container"
        main, init = (
            f"max by ({container}, resource) ({self._ever(f'kube_pod_{kind}_resource_requests', resources)})"
            for kind in ("container", "init_container")
        )
        sidecars = self._ever("kube_pod_init_container_info", 'restart_policy="Always"')
        together = f"sum by ({_POD}, resource) ({main} or ({init} and on ({container}) {sidecars}))"
        for expression in (together, f"max by ({_POD}, resource) ({init})"):
            for pod, labels, value in self._rows(pods, expression):
                if 0 < value < 2**53:
                    name = _RESOURCES[labels["resource"]]
                    amount = round(value * 1000 if name == "cpu" else value)
                    pod.requests[name] = max(amount, pod.requests.get(name, 0))

    def _series(self, name: str, matcher: str = "") -> str:
        return f"{name}{{{','.join(filter(None, (matcher, self.selector)))}}}"

    def _ever(self, name: str, matcher: str) -> str:
        return f"max_over_time({self._series(name, matcher)}[{round(self.end - self.start) + STEP + LOOKBACK}s])"

    def _rows(self, pods: SeenPods, expression: str) -> Iterator[tuple[SeenPod, _Labels, float]]:
        for sample in self.server.query(expression, self.end):
            if pod := pods.get(_key(sample.metric)):
                yield pod, sample.metric, float(sample.value[1])


def _key(labels: _Labels) -> tuple[str, str, str]:
    return labels.get("namespace", "default"), labels.get("pod", ""), labels.get("uid", "")
