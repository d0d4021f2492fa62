"""The settings that apply now: the flags, with the price file as it is now, and the cluster's ConfigMap over both.

Controllers read them anew at each use, so drains, hand-overs and timers go on. A standby follows them too, and so
has the last good settings when it takes over.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from autoscaler.inputs.prices import PriceFile
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.model.options import Options
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP
from autoscaler.model.timing import Timing
from autoscaler.runtime.journal import Journal, Reconfigured, SettingsRefused
from autoscaler.settings.config_map import SOURCE, Overrides, read_overrides

_LOOK_EVERY = 5.0


class LiveSettings:
    def __init__(self, options: Options, timing: Timing, cache: ClusterCache, journal: Journal) -> None:
        self.options, self.timing = self._flags = options, timing
        self._cache, self._journal = cache, journal
        self._overrides = Overrides()
        self._refusals: dict[str, list[str]] = {}
        """By source."""
        self._followers: list[Callable[[Options], None]] = []

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Enter it once the cache is filled."""
        self._read_config_map(is_first=True)
        unsubscribe = self._cache.subscribe(self._notice)
        following = asyncio.create_task(self._follow_prices(), name="price file")
        try:
            yield
        finally:
            following.cancel()
            unsubscribe()

    def subscribe(self, reconfigure: Callable[[Options], None]) -> Callable[[], None]:
        """For a part that keeps its own copy. It is called now, and after each change. Returns what unsubscribes."""
        reconfigure(self.options)
        self._followers.append(reconfigure)
        return partial(self._followers.remove, reconfigure)

    def refusals(self) -> list[SettingsRefused]:
        """Those that still hold."""
        return [SettingsRefused(source, text) for source, messages in self._refusals.items() for text in messages]

    def _notice(self, change: Change) -> None:
        if change.kind is kinds.SETTINGS_MAP and (change.old or change.new):
            self._read_config_map(is_first=False)

    def _read_config_map(self, *, is_first: bool) -> None:
        """At the start there are no last good settings, and the keys that can be read are better than none."""
        found = read_overrides(self._cache.live)
        if found.faults and not is_first:
            return self._refuse(SOURCE, [f"{fault}; the last good settings stay" for fault in found.faults])
        self._overrides = found
        return self._refuse(SOURCE, [*(f"{fault}; it is left out" for fault in found.faults), *self._apply(SOURCE)])

    async def _follow_prices(self) -> None:
        prices = self._flags[0].prices
        if not (isinstance(prices, PriceFile) and prices.path.is_file()):  # A pipe cannot be read twice.
            return
        source, seen = f"the price file {prices.path}", None
        while True:
            if seen != (seen := _state_of(prices.path)):
                try:
                    read = await asyncio.to_thread(PriceFile, prices.path)
                except InputError as error:
                    self._refuse(source, [f"{error}; the last good prices stay"])
                else:
                    self._flags = replace(self._flags[0], prices=read), self._flags[1]
                    self._apply(source)
                    self._refuse(source, [])
            await asyncio.sleep(_LOOK_EVERY)

    def _apply(self, source: str) -> list[str]:
        options, timing, notes = self._overrides.apply(*self._flags)
        if (options, timing) != (self.options, self.timing):
            self.options, self.timing = options, timing
            for reconfigure in self._followers:
                reconfigure(options)
            self._journal.record(Reconfigured(source))
            self._cache.tell(Change(kinds.SETTINGS_MAP, SETTINGS_CONFIG_MAP, None, None))  # That calls for a new plan.
        return notes

    def _refuse(self, source: str, messages: list[str]) -> None:
        known, self._refusals[source] = self._refusals.get(source, []), messages
        for message in messages:
            if message not in known:
                self._journal.record(SettingsRefused(source, message))


def _state_of(path: Path) -> object:
    """A mounted ConfigMap changes by a new link, which shows as another inode."""
    try:
        found = path.stat()
    except OSError as error:
        return error.errno
    return found.st_ino, found.st_size, found.st_mtime_ns
