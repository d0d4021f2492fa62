"""Shows the demo: what happens as lines of text and, on a terminal, the machines as a live table below them."""

import time
from collections import Counter
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from autoscaler.model.kinds import PREFIX, Obj, annotations_of, controller_of, get_path, labels_of
from autoscaler.model.marks import DRAIN_TAINT
from autoscaler.model.nodes import has_taint
from autoscaler.model.quantities import parse_quantity
from autoscaler.model.words import count
from autoscaler.sandbox.base import BaseSandbox
from autoscaler.virtual.objects import is_deleting, name_of

_BAR = 10


class Screen:
    def __init__(self, sandbox: BaseSandbox) -> None:
        self._sandbox = sandbox
        self._console = Console(markup=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._started = time.monotonic()
        self._told: set[object] = set()

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def workload(self) -> list[Obj]:
        return [pod for pod in self._sandbox.pods() if get_path(controller_of(pod), "kind") != "DaemonSet"]

    def chapter(self, title: str) -> None:
        self._console.print(f"\n{title}", style="bold", soft_wrap=True)

    def conclude(self) -> None:
        self._console.print(self._picture())

    def update(self) -> None:
        sandbox = self._sandbox
        for resize in sandbox.history.resizes:
            verb = "grows" if resize.after > resize.before else "shrinks"
            self._tell(resize, f"{resize.pool} {verb} from {resize.before} to {resize.after}")
        for eviction in sandbox.history.evictions:
            if not eviction.pod.startswith("default/agent-"):
                self._tell(eviction, f"{eviction.pod} is evicted")
        for machine in sandbox.machines():
            if said := sandbox.world.refusal_of(machine):
                pool = sandbox.world.pool_of(machine)
                self._tell((pool, said), f"{pool} is refused: {said}", "red")
        if self._live.is_started:
            self._live.update(self._picture(), refresh=True)

    def _tell(self, key: object, text: str, style: str = "") -> None:
        if key not in self._told:
            self._told.add(key)
            self._console.print(f"{time.monotonic() - self._started:5.1f} s  {text}", style=style, soft_wrap=True)

    def _price(self, machine: Obj) -> float:
        world = self._sandbox.world
        return float(annotations_of(world.pools.objects[world.pool_of(machine)])[PREFIX + "price"])

    def _picture(self) -> Group:
        world, pods = self._sandbox.world, self.workload()
        table = Table("pool", "price", "state", "cpu", "memory", "pods", box=None, header_style="dim")
        machines = sorted(self._sandbox.machines(), key=world.pool_of)
        for machine in machines:
            node = world.node_of(machine)
            state = self._state(machine, node)
            here = world.pods.under(name_of(node)) if node else []
            bars = [self._bar(node, here, resource) if node else Text() for resource in ("cpu", "memory")]
            apps = _apps([pod for pod in pods if pod in here])
            table.add_row(world.pool_of(machine), f"{self._price(machine):.2f}", Text(*state), *bars, apps)
        paid = [machine for machine in machines if "providerID" in machine["spec"]]
        waiting = [pod for pod in pods if get_path(pod, "status", "phase") != "Running"]
        summary = (
            f" {count(len(paid), 'machine')} at {sum(map(self._price, paid)):.2f} an hour; "
            f"{count(len(pods) - len(waiting), 'pod')} running, {len(waiting)} pending"
        )
        return Group(Text(), table, Text(summary + (f" ({_apps(waiting)})" if waiting else ""), "bold"))

    def _state(self, machine: Obj, node: Obj | None) -> tuple[str, str]:
        """With its colour."""
        if is_deleting(machine):
            return "leaving", "magenta"
        if node and self._sandbox.world.is_running(machine):
            return ("draining", "magenta") if has_taint(node, DRAIN_TAINT) else ("running", "green")
        return ("refused", "red") if self._sandbox.world.refusal_of(machine) else ("booting", "yellow")

    def _bar(self, node: Obj, pods: list[Obj], resource: str) -> Text:
        used = sum(
            parse_quantity(resource, pod["spec"]["containers"][0]["resources"]["requests"][resource]) for pod in pods
        )
        full = round(_BAR * used / parse_quantity(resource, node["status"]["allocatable"][resource]))
        solid, hollow = "#." if self._console.options.ascii_only else "█░"
        return Text.assemble((solid * full, "cyan"), (hollow * (_BAR - full), "dim"))


def _apps(pods: list[Obj]) -> str:
    return ", ".join(f"{number} {app}" for app, number in sorted(Counter(labels_of(p)["app"] for p in pods).items()))
