"""An event loop that never waits for a timer: when nothing is ready, its time jumps to the next one."""

import asyncio
import concurrent.futures
import math
import selectors
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from autoscaler.model.clock import Clock
from autoscaler.model.times import parse_time

T = TypeVar("T")

START = parse_time("2030-01-07T00:00:00Z")
"""A Monday, far enough from today that a stray reading of the system's clock stands out."""

# Signals and sockets are looked at only once in so many turns, because the system call costs more than a turn.
_POLL_EVERY = 64

PROCESS: ContextVar[object] = ContextVar("process")
"""Stands for the process that a task would belong to. Tasks and timers inherit it from whoever starts them."""


class VirtualClock(Clock):
    """It may be read from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop, start: float) -> None:
        self._loop = loop
        self.start = start

    def now(self) -> float:
        return self.start + self._loop.time()

    def monotonic(self) -> float:
        return self._loop.time()


class _TimelessSelector(selectors.DefaultSelector):
    """asyncio tells its selector how long it has nothing to do. This one lets the loop decide how long to block."""

    def __init__(self, spend: Callable[[float | None], float | None]) -> None:
        super().__init__()
        self._spend = spend
        self._turns = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._turns += 1
        real_timeout = self._spend(timeout)
        if real_timeout == 0 and self._turns % _POLL_EVERY:
            return []
        return super().select(real_timeout)


class _ReadyQueue(deque[asyncio.Handle]):
    """The callbacks that asyncio runs next. Those of a frozen process are put aside."""

    def __init__(self) -> None:
        super().__init__()
        self.frozen: dict[object, list[asyncio.Handle]] = {}

    def append(self, handle: asyncio.Handle) -> None:
        if self.frozen and (process := handle._context.get(PROCESS)) in self.frozen:  # type: ignore[attr-defined]
            self.frozen[process].append(handle)
        else:
            super().append(handle)


class VirtualLoop(asyncio.SelectorEventLoop):
    """Time stands still while a thread works for the loop. It does not wait for sockets or child processes."""

    def __init__(self, start: float = START) -> None:
        self.clock = VirtualClock(self, start)
        self.thread_time = 0.0
        """The virtual seconds that each job handed to a thread seems to take."""
        self._now = 0.0
        self._jobs: deque[tuple[concurrent.futures.Future[Any], asyncio.Future[Any], float]] = deque()
        self._threads = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="virtual")
        super().__init__(_TimelessSelector(self._spend))
        self._ready = _ReadyQueue()
        self.set_default_executor(self._threads)

    def freeze(self, process: object) -> None:
        """Like SIGSTOP: none of its tasks or timers runs until `thaw`, while its clocks go on."""
        self._ready.frozen.setdefault(process, [])

    def thaw(self, process: object) -> None:
        self._ready.extend(self._ready.frozen.pop(process, ()))

    def time(self) -> float:
        return self._now

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        job = (executor or self._threads).submit(func, *args)
        answer: asyncio.Future[T] = self.create_future()
        answer.add_done_callback(lambda _: job.cancel())
        self._jobs.append((job, answer, self.thread_time))
        job.add_done_callback(self._wake_up)
        return answer

    def _wake_up(self, _: object) -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            self.call_soon_threadsafe(lambda: None)

    def _spend(self, idle: float | None) -> float | None:
        """Use up `idle` virtual seconds, where None means that no timer is set. Returns the real seconds to block."""
        if idle == 0:
            return 0
        if self._jobs:
            # Answers come only when all else rests, and oldest first, so that a thread's speed changes no outcome.
            job, answer, duration = self._jobs[0]
            if not job.done():
                return None
            self._jobs.popleft()
            self.call_later(duration, _pass_on, job, answer)
            return 0
        if idle is None:
            return None
        self._now += idle
        # asyncio runs the timers before `time() + resolution`. A fixed resolution is lost in rounding after some
        # months, and before that lets a timer fire while the time is still short of it.
        self._clock_resolution = math.ulp(self._now)
        return 0


def _pass_on(job: concurrent.futures.Future[T], answer: asyncio.Future[T]) -> None:
    if answer.cancelled() or job.cancelled():
        answer.cancel()
    elif error := job.exception():
        answer.set_exception(error)
    else:
        answer.set_result(job.result())


def run(main: Coroutine[Any, Any, T], *, start: float = START) -> T:
    """Like `asyncio.run`, in virtual time that begins `start` seconds after 1970."""
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(start)) as runner:
        return runner.run(main)


def is_virtual() -> bool:
    return isinstance(asyncio.get_running_loop(), VirtualLoop)


def running_clock() -> Clock:
    """The clock that goes with the running event loop, whether that is virtual or not."""
    loop = asyncio.get_running_loop()
    return loop.clock if isinstance(loop, VirtualLoop) else Clock()
