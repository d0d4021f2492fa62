import asyncio
import threading
import time

import pytest

from autoscaler.virtual.loop import run, running_clock
from autoscaler.virtual.plane import VirtualControlPlane
from tests.support import eventually
from tests.virtual.support import in_virtual_time


def test_time_jumps_to_each_timer_even_after_years():
    async def main():
        await asyncio.sleep(3e7)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1800):
                await asyncio.Event().wait()
        return running_clock().monotonic(), running_clock().now()

    assert run(main(), start=1000) == (3e7 + 1800, 3e7 + 2800)


@in_virtual_time
async def test_time_stands_still_while_a_thread_works_and_other_tasks_go_on():
    loop, released = asyncio.get_running_loop(), threading.Event()
    timer = asyncio.create_task(asyncio.sleep(1))
    loop.call_soon(released.set)
    assert await asyncio.to_thread(released.wait, 60)
    await asyncio.to_thread(time.sleep, 0.05)
    assert (loop.time(), timer.done()) == (0, False)


@in_virtual_time
async def test_a_thread_can_be_charged_time_and_can_fail():
    loop = asyncio.get_running_loop()
    loop.thread_time = 40
    with pytest.raises(ZeroDivisionError):
        await asyncio.to_thread(divmod, 1, 0)
    assert loop.time() == 40
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.to_thread(int), 5)
    assert loop.time() == 45


@in_virtual_time
async def test_threads_answer_in_the_order_in_which_they_were_asked():
    loop, order = asyncio.get_running_loop(), []
    jobs = [loop.run_in_executor(None, time.sleep, seconds) for seconds in (0.05, 0)]
    for job in jobs:
        job.add_done_callback(order.append)
    await asyncio.gather(*jobs)
    assert order == jobs


@in_virtual_time
async def test_eventually_counts_virtual_seconds():
    with pytest.raises(TimeoutError, match="waited 86400 s for rain"):
        await eventually(lambda: False, "rain", 86400)
    assert 86400 < running_clock().monotonic() <= 86401


async def test_the_plane_refuses_a_real_loop():
    with pytest.raises(RuntimeError, match="needs a VirtualLoop"):
        VirtualControlPlane()
