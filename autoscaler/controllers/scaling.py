"""The scaling controller: one loop for waiting pods, one for the whole plan, and the hand-over between them."""

import asyncio

from autoscaler.controllers.board import Board
from autoscaler.controllers.context import Context
from autoscaler.controllers.growing import Growing
from autoscaler.controllers.handover import HandOver
from autoscaler.controllers.publishing import Publisher
from autoscaler.controllers.shrinking import Shrinking
from autoscaler.controllers.tracker import Tracker


async def run(context: Context) -> None:
    await context.wait_until_fresh()
    await context.provider.catch_up()  # The last leader may have bought a moment ago.
    tracker = Tracker(context)
    try:
        board, publisher = Board(context, tracker), Publisher(context)
        handover = HandOver(board)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(handover.run(), name="hand-over")
            tasks.create_task(Shrinking(board, publisher, tasks).run(), name="shrinking")
            tasks.create_task(Growing(board, handover, publisher).run(), name="growing")
    finally:
        tracker.close()
