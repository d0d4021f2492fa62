"""Makes a run repeat itself exactly, given its seed and the scheduler's bindings.

Four things would differ otherwise: the scheduler's choice between equally good nodes, the speed of threads, the order
of a set of tasks, and the order of a set of strings. The last is fixed by the process, with PYTHONHASHSEED.
"""

import asyncio
import concurrent.futures
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from autoscaler.model.kinds import Obj, key_of
from autoscaler.shadow.scheduler import Scheduler, Verdict
from autoscaler.virtual.loop import VirtualLoop

Binding = tuple[str, str]
"""A pod's key, and the node that a scheduler gave it. The node is empty if the pod was refused."""


class Bindings:
    """The answers of all schedulers, the cluster's and those of the daemon's proofs, in the order of the questions.

    A replay still asks the real scheduler. It only nominates each pod to its earlier node, which is then tried first.
    """

    def __init__(self, earlier: Sequence[Binding] = ()) -> None:
        self.made: list[Binding] = []
        self._earlier = deque(earlier)

    @contextmanager
    def recording(self) -> Iterator[None]:
        real_place = Scheduler.place

        def place(scheduler: Scheduler, pods: Sequence[Obj]) -> list[Verdict]:
            verdicts = real_place(scheduler, [self._steered(pod) for pod in pods])
            for pod, verdict in zip(pods, verdicts, strict=True):
                self.made.append((key_of(pod), verdict.node))
                verdict.feasible_nodes = sorted(verdict.feasible_nodes)  # It filters nodes in parallel.
            return verdicts

        with patch.object(Scheduler, "place", place):
            yield

    def _steered(self, pod: Obj) -> Obj:
        if not self._earlier:
            return pod
        key, node = self._earlier.popleft()
        if key != key_of(pod):  # The code has changed since, and the run takes another course from here.
            self._earlier.clear()
            return pod
        return pod | {"status": {**pod.get("status", {}), "nominatedNodeName": node}} if node else pod


class _NumberedTask(asyncio.Task):
    """A TaskGroup cancels its tasks in the order of a set, which would depend on their addresses in memory."""

    def __init__(self, number: int, *args: Any, **keywords: Any) -> None:
        self._number = number
        super().__init__(*args, **keywords)

    def __hash__(self) -> int:
        return self._number


class RepeatingLoop(VirtualLoop):
    def __init__(self) -> None:
        super().__init__()
        numbers = itertools.count()
        self.set_task_factory(lambda loop, work, **keywords: _NumberedTask(next(numbers), work, loop=loop, **keywords))

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        """The job runs to its end at once, so no other job overlaps it, and no cancellation cuts it short."""
        if executor is None:
            return super().run_in_executor(None, func, *args)
        job = executor.submit(func, *args)
        concurrent.futures.wait([job])
        return super().run_in_executor(None, job.result)
