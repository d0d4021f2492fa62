"""Questions to the real kube-scheduler, each answered for every pod or not at all.

The calls block, and serve the shadow API only while they wait. They all belong on one thread.
"""

import asyncio
import itertools
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from autoscaler.model import kinds
from autoscaler.model.errors import SchedulerError
from autoscaler.model.kinds import Obj, key_of
from autoscaler.model.options import Options
from autoscaler.model.pods import DEFAULT_SCHEDULER
from autoscaler.shadow.api import ShadowApi
from autoscaler.shadow.barrier import MARKER, Markers, without_marker
from autoscaler.shadow.config import ASK_RESOURCE, ASK_SUFFIX, SchedulerConfig
from autoscaler.shadow.process import SchedulerProcess
from autoscaler.shadow.view import ShadowView
from autoscaler.toolchain.binaries import Binary

PATIENCE = 20.0
"""Seconds without any verdict after which the scheduler counts as hung. A large view earns it more."""
# Each binding in flight holds a connection, and each queued pod memory.
_WINDOW = 200
_UNFIT_FOR_A_URL = re.compile(r"[^a-z0-9.-]")
_ALLOCATOR_ERROR = 'running "DynamicResources" filter plugin'
# No probe can show that these have arrived, so a change to them takes a new scheduler.
_NEED_RESTART = {kinds.STORAGE_CLASS, kinds.CSI_DRIVER, kinds.STORAGE_CAPACITY, kinds.DEVICE_CLASS}


class Interrupted(Exception):
    """The caller no longer wants the answer."""


@dataclass(slots=True)
class Verdict:
    key: str
    """The pod's key in the view, where it stays if it was bound."""
    node: str = ""
    message: str = ""
    feasible_nodes: Sequence[str] = ()


class Scheduler:
    def __init__(self, binary: Binary, config: SchedulerConfig, options: Options, interrupt: threading.Event) -> None:
        self.view = ShadowView()
        self.config = config
        self.binary = binary
        self._options = options
        self._interrupt = interrupt
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._api = ShadowApi(self.view, self)
        self._process: SchedulerProcess | None = None
        self._starts = 0
        self._markers = Markers(self.view)
        self._serial = itertools.count(1)
        self._probe = ""
        self._open: dict[str, Verdict] = {}
        self._assumed: dict[str, str] = {}
        self._progress = asyncio.Event()

    def close(self) -> None:
        self._stop_process()
        self._runner.close()

    @property
    def will_restart(self) -> bool:
        return not self._process or bool(self.view.changed & _NEED_RESTART)

    @property
    def process_number(self) -> int:
        """Of the process that the next question goes to. A new one knows nothing of the devices allocated so far."""
        return self._starts + self.will_restart

    def add_pod(self, pod: Obj, node: str) -> str:
        """Show a pod as running on a node, without asking. Returns its key in the view."""
        running = self._named(pod, nodeName=node)
        self.view.put(kinds.POD, running)
        return key_of(running)

    def remove_pod(self, key: str) -> None:
        if key in self._assumed:
            self._confirm(key)
        self.view.delete(kinds.POD, key)

    def place(self, pods: Sequence[Obj]) -> list[Verdict]:
        """Schedule the pods one after another, each first on its `status.nominatedNodeName` if it has one."""
        return self._runner.run(self._judge(pods)) if pods else []

    def ask(self, pods: Sequence[Obj]) -> list[Verdict]:
        """For each pod, the `feasible_nodes`: all that pass the filters. Nothing is bound."""
        flag = {"name": "ask", "resources": {"requests": {ASK_RESOURCE: "0"}}}
        questions = []
        for pod in pods:
            profile = (pod["spec"].get("schedulerName") or DEFAULT_SCHEDULER) + ASK_SUFFIX
            changes = {"schedulerName": profile, "containers": [*pod["spec"].get("containers", ()), flag]}
            questions.append({**pod, "spec": pod["spec"] | changes})
        return self.place(questions)

    # What the shadow API hears

    def bound(self, pod: str, node: str) -> bool:
        if node == MARKER and not pod.startswith("probe."):
            self.refused(pod, "no node is available")
        if verdict := self._open.pop(pod, None):
            verdict.node = self._assumed[verdict.key] = node
            self._progress.set()
        return verdict is not None

    def refused(self, pod: str, message: str) -> None:
        if verdict := self._open.pop(pod, None):
            verdict.message = without_marker(message)
            self.view.delete(kinds.POD, verdict.key)
            self._progress.set()

    def filtered(self, pod: str, nodes: list[str]) -> None:
        if verdict := self._open.get(pod):
            verdict.feasible_nodes = [node for node in nodes if node != MARKER]

    def _named(self, pod: Obj, **spec: object) -> Obj:
        """A copy under a name never used before, so that no late answer can be taken for a new one."""
        name = f"{_UNFIT_FOR_A_URL.sub('-', pod['metadata']['name'])}.{next(self._serial)}"
        return {**pod, "metadata": {**pod["metadata"], "name": name, "uid": name}, "spec": pod["spec"] | spec}

    def _confirm(self, key: str) -> None:
        # Put off until needed: the scheduler counts a pod that it bound, whether or not a watch reports the binding.
        pod = self.view.of(kinds.POD)[key]
        self.view.put(kinds.POD, {**pod, "spec": {**pod["spec"], "nodeName": self._assumed.pop(key)}, "status": {}})

    async def _judge(self, pods: Sequence[Obj]) -> list[Verdict]:
        if self.view.changed or not self._process:
            await self._barrier()
        verdicts = await self._submit(pods)
        self.view.changed.clear()
        return verdicts

    async def _barrier(self) -> None:
        if self._process and self.view.changed & _NEED_RESTART:
            await self._retire()
        self.remove_pod(self._probe)
        probe = self._markers.advance()
        if not self._process:
            self._api = ShadowApi(self.view, self)
            await self._api.start()
            self._process = SchedulerProcess(self.binary, self.config, self._options, self._api)
            await self._process.start()
            self._starts += 1
        deadline = time.monotonic() + self._patience()
        while not (verdict := (await self._submit([probe]))[0]).node:
            if time.monotonic() > deadline:
                raise SchedulerError(f"kube-scheduler does not catch up with its view: {verdict.message}")
            if verdict.message.startswith(_ALLOCATOR_ERROR):
                # A malformed slice in a file fails every pod that has a claim. The others can still be judged.
                probe["spec"].pop("resourceClaims", None)
            await asyncio.sleep(0.001)
        self._probe = verdict.key

    async def _submit(self, pods: Sequence[Obj]) -> list[Verdict]:
        verdicts = []
        for index, pod in enumerate(pods):
            if len(self._open) >= _WINDOW:
                await self._wait_until_open(_WINDOW // 2)
            # Falling priorities fix the order, and a nominated pod holds no room against a pod of higher priority.
            # So a whole batch is judged as if its pods came one at a time.
            trial = self._named(pod, priority=-index)
            verdicts.append(Verdict(key_of(trial)))
            self._open[trial["metadata"]["name"]] = verdicts[-1]
            self.view.put(kinds.POD, trial)
        await self._wait_until_open(0)
        return verdicts

    async def _wait_until_open(self, most: int) -> None:
        heard = time.monotonic()
        while len(self._open) > most:
            if self._interrupt.is_set():
                raise Interrupted
            self._progress.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await self._progress.wait()
            if self._progress.is_set():
                heard = time.monotonic()
            elif self._process and not self._process.is_alive:
                raise self._process.cause_of_death()
            elif time.monotonic() - heard > self._patience():
                raise SchedulerError(f"kube-scheduler gave no verdict for {self._patience():.0f} s")

    def _patience(self) -> float:
        return PATIENCE + len(self.view.of(kinds.POD)) / 1000

    async def _retire(self) -> None:
        if self._process:
            self._process.stop()
        self._process = None
        await self._api.stop()
        self.view.feeds.clear()
        for key in list(self._assumed):
            self._confirm(key)

    def _stop_process(self) -> None:
        if self._process:
            self._runner.run(self._retire())
