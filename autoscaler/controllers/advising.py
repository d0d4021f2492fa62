"""Recommend-only mode: the scaling controller's rounds and timers, and none of its writes."""

import asyncio
import time

from autoscaler.controllers.alarm import Alarm
from autoscaler.controllers.context import Context
from autoscaler.controllers.publishing import Publisher
from autoscaler.controllers.timers import Timers
from autoscaler.controllers.tracker import Tracker
from autoscaler.planning.planner import Pacing
from autoscaler.providers.clock import Clock


async def run(context: Context) -> None:
    tracker, publisher = Tracker(context), Publisher(context)
    timers = Timers(context, tracker)

    async def loop(alarm: Alarm, shrink: bool) -> None:
        activity = "advising" if shrink else "advising quickly"
        while True:
            await alarm.wait()
            await context.wait_until_fresh()
            started, clock, inventory = time.monotonic(), Clock(time.time()), tracker.inventory()
            if not shrink and not tracker.waiting and not (context.latest and context.latest.plan.create):
                continue
            with context.attempt(activity):
                snapshot, pools = tracker.observe(clock), list(inventory.pools.values())
                pacing = timers.pacing(timers.holds(inventory, clock)) if shrink else Pacing(shrink=False)
                planner = context.planner if shrink else context.quick_planner
                plan = await planner.plan(snapshot, pools, inventory.notices, pacing)
                if shrink:
                    waiting = timers.waiting(plan, inventory, clock)
                    publisher.full(plan, waiting, pools, snapshot, time.monotonic() - started)
                else:
                    publisher.quick(plan, pools, snapshot, time.monotonic() - started)
                tracker.note_timers(plan, snapshot, clock, shrinking=shrink)
                alarm.follow(clock)
            if activity in context.failing_since:
                alarm.ring_in(context.timing.scan_interval)

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(loop(tracker.growing, shrink=False))
            tasks.create_task(loop(tracker.shrinking, shrink=True))
    finally:
        tracker.close()
