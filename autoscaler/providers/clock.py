"""Timers without polling: whoever asks whether a moment has passed leaves behind when to ask again."""

import math


class Timeouts:
    def __init__(self, now: float) -> None:
        self.now = now
        self.next = math.inf
        """The earliest moment that was asked about and is still ahead."""

    def passed(self, moment: float) -> bool:
        if moment > self.now:
            self.next = min(self.next, moment)
        return moment <= self.now
