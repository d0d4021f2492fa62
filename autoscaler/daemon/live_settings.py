"""The settings that apply now: the flags, with the price file as it is now, and the cluster's ConfigMap over both.

They are one frozen value, which is replaced whole. Controllers read it anew at each use, so drains, hand-overs and
timers go on. A standby follows it too, and so has the last good values when it takes over.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import structlog

from autoscaler.inputs.prices import PriceFile
from autoscaler.kube.cache import Change, ClusterCache
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.options import Options, SettingFault
from autoscaler.model.snapshot import SETTINGS_CONFIG_MAP
from autoscaler.model.timing import Timing
from autoscaler.runtime.journal import Journal, Reconfigured, SettingsRefused
from autoscaler.runtime.trigger import Trigger
from autoscaler.settings.config_map import SettingsInForce, apply_config_map
from autoscaler.settings.keys import SOURCE
from autoscaler.settings.last_good import LastGood

_log = structlog.get_logger()
_LOOK_EVERY = 5.0
_STORED = "the status ConfigMap, which has the last good settings,"

PoolSizes = Callable[[], dict[str, int]]
ReadStored = Callable[[], Awaitable[LastGood | None]]


class LiveSettings:
    def __init__(self, options: Options, timing: Timing, cache: ClusterCache, journal: Journal) -> None:
        self._flags = self._now = SettingsInForce(options, timing)
        self._cache, self._journal = cache, journal
        self._price_faults: tuple[SettingFault, ...] = ()
        self._followers: list[Callable[[Options], None]] = []
        self._trigger = Trigger()
        # Of a term as leader:
        self._pool_sizes: PoolSizes | None = None
        self._read_stored: ReadStored | None = None
        """Until the stored values have been read, or have proved not to be needed."""

    @property
    def options(self) -> Options:
        return self._now.options

    @property
    def timing(self) -> Timing:
        return self._now.timing

    @property
    def last_good(self) -> LastGood | None:
        return self._now.last_good

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Enter it once the cache is filled."""
        self._apply(self.last_good)
        unsubscribe = self._cache.subscribe(self._notice)
        tasks = [
            asyncio.create_task(self._follow_config_map(), name="settings"),
            asyncio.create_task(self._follow_prices(), name="price file"),
        ]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            unsubscribe()

    @contextmanager
    def leading(self, pool_sizes: PoolSizes, read_stored: ReadStored | None) -> Iterator[None]:
        """Only a leader knows the pools' sizes. Without `read_stored`, last good values are kept in memory alone."""
        self._pool_sizes, self._read_stored = pool_sizes, None if self._now.is_complete else read_stored
        try:
            self._apply(self.last_good)
            yield
        finally:
            self._pool_sizes = self._read_stored = None

    async def restore(self) -> bool:
        """Takes in what an earlier leader stored. False while that is unknown: it must not be overwritten then."""
        if self._read_stored is None:
            return True
        try:
            stored = await self._read_stored()
        except ClusterError as error:
            _log.info("postponed", cause=f"the last good settings cannot be read: {error}")
            return self._read_stored is None
        self._read_stored, ours = None, self.last_good
        if stored and ours:  # What we have seen ourselves is at least as new. But a hold began with the earlier leader.
            stored = msgspec.structs.replace(stored, values=stored.values | ours.values)
        self._apply(stored or ours)
        return True

    def subscribe(self, reconfigure: Callable[[Options], None]) -> Callable[[], None]:
        """For a part that keeps its own copy. It is called now, and after each change. Returns what unsubscribes."""
        reconfigure(self.options)
        self._followers.append(reconfigure)
        return partial(self._followers.remove, reconfigure)

    def refusals(self) -> list[SettingsRefused]:
        """Those that still hold."""
        return [SettingsRefused(fault.source, fault.message) for fault in self.options.faults]

    def _notice(self, change: Change) -> None:
        if change.kind is not kinds.SETTINGS_MAP:
            return
        if change.new:
            self._apply(self.last_good)
        else:  # A watch that is forbidden drops the object too, and only then says why.
            self._trigger.fire()

    async def _follow_config_map(self) -> None:
        while True:
            if kinds.SETTINGS_MAP in self._cache.live.unreadable:  # Nothing tells us when it is allowed again.
                self._trigger.fire_in(_LOOK_EVERY)
            await self._trigger.wait()
            self._apply(self.last_good)

    async def _follow_prices(self) -> None:
        prices = self._flags.options.prices
        if not (isinstance(prices, PriceFile) and prices.path.is_file()):  # A pipe cannot be read twice.
            return
        source, seen = f"the price file {prices.path}", None
        while True:
            if seen != (seen := _state_of(prices.path)):
                try:
                    read = await asyncio.to_thread(PriceFile, prices.path)
                except InputError as error:
                    self._price_faults = (SettingFault(source, "prices", f"{error}; the last good prices stay"),)
                else:
                    self._flags = replace(self._flags, options=replace(self._flags.options, prices=read))
                    self._price_faults = ()
                self._apply(self.last_good, source)
            await asyncio.sleep(_LOOK_EVERY)

    def _apply(self, last_good: LastGood | None, source: str = SOURCE) -> None:
        old, new = self._now, self._work_out(last_good)
        if (new.options, new.timing) == (old.options, old.timing):
            # The options stay the same object, by which the planner knows that what it has learnt still holds.
            self._now = replace(new, options=old.options)
            return
        self._now = new
        for reconfigure in self._followers:
            reconfigure(new.options)
        if _what_counts(new) != _what_counts(old):
            self._journal.record(Reconfigured(source))
        for fault in new.options.faults:
            if fault not in old.options.faults:
                self._journal.record(SettingsRefused(fault.source, fault.message))
        self._cache.tell(Change(kinds.SETTINGS_MAP, SETTINGS_CONFIG_MAP, None, None))  # That calls for a new plan.

    def _work_out(self, last_good: LastGood | None) -> SettingsInForce:
        apply = partial(apply_config_map, self._cache.live, self._flags.options, self._flags.timing)
        found = apply(last_good)
        if found.last_good and found.last_good.held_sizes == {} and self._pool_sizes:
            found = apply(msgspec.structs.replace(found.last_good, held_sizes=self._pool_sizes()))
        if found.is_complete:
            self._read_stored = None
        rule = found.options.unreadable_rule or (_STORED if self._read_stored else "")
        faults = (*found.options.faults, *self._price_faults)
        return replace(found, options=replace(found.options, faults=faults, unreadable_rule=rule))


def _what_counts(settings: SettingsInForce) -> object:
    return replace(settings.options, faults=(), sources={}, unreadable_rule="", size_hold=None), settings.timing


def _state_of(path: Path) -> object:
    """A mounted ConfigMap changes by a new link, which shows as another inode."""
    try:
        found = path.stat()
    except OSError as error:
        return error.errno
    return found.st_ino, found.st_size, found.st_mtime_ns
