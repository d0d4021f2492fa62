"""The daemon's page, and the updates for which it asks."""

import asyncio
import secrets

import msgspec

from autoscaler.daemon.daemon import Daemon
from autoscaler.kube.election import Election
from autoscaler.model.kinds import Obj
from autoscaler.reporting.decision_log import DecisionLog
from autoscaler.reporting.history.store import HistoryStore
from autoscaler.reporting.page.frame import framed
from autoscaler.reporting.page.plan import SCRIPTS, report_of
from autoscaler.runtime.journal import Event, Leading, Planned


class LivePage:
    def __init__(self, daemon: Daemon, log: DecisionLog, history: HistoryStore) -> None:
        self._daemon, self._log, self._history = daemon, log, history
        self._drawing = asyncio.Lock()  # A large page takes seconds, and many at once would starve the planner.
        self._process, self._plans_seen, self._is_leader = secrets.token_hex(4), 0, False
        daemon.journal.subscribe(self._notice)

    async def whole(self) -> bytes:
        state = await self._state("")
        return await asyncio.to_thread(framed, state, *SCRIPTS, "live.js", is_live=True)

    async def update(self, known_revision: str) -> bytes:
        """It has the report only if that has changed."""
        return msgspec.json.encode(await self._state(known_revision))

    def _notice(self, event: Event) -> None:
        self._plans_seen += isinstance(event, Planned | Leading)
        if isinstance(event, Leading):
            self._is_leader = event.leader

    async def _state(self, known_revision: str) -> Obj:
        daemon = self._daemon
        async with self._drawing:
            latest, decisions = daemon.plans.published, list(self._log.recent)
            revision = f"{self._process}-{self._plans_seen}-{decisions[-1].at if decisions else 0}"
            notes = ["Recommend-only: nothing on this page is applied."] if daemon.settings.recommend_only else []
            state: Obj = {
                "revision": revision,
                "now": daemon.clock.now(),
                "problem": self._problem(),
                "notes": [*notes, *(f"{name}: {message}" for name, message in daemon.brakes.on.items())],
                "prices": self._history.prices if latest else [],
            }
            if revision != known_revision:
                state["report"] = latest and await asyncio.to_thread(
                    report_of, latest.plan, latest.snapshot, latest.pools, decisions
                )
        return state

    def _problem(self) -> str:
        daemon = self._daemon
        if problems := daemon.cache.problems():
            kind, cause = next(iter(problems.items()))
            was_connected = all(watch.synced.is_set() for watch in daemon.cache.watches.values())
            state = "has lost the cluster" if was_connected else "has not reached the cluster yet"
            return f"The daemon {state}, and changes nothing meanwhile. The watch of {kind.plural}: {cause}"
        if not (self._is_leader or daemon.settings.recommend_only):
            return _why_not_leading(daemon.election)
        return "" if daemon.plans.published else "The daemon is making its first plan."


def _why_not_leading(election: Election | None) -> str:
    if election is None:
        return "The daemon is starting."
    if election.problem or election.holder in ("", election.identity):
        cause = election.problem or "no answer in time"
        return f"The daemon cannot reach its Lease, and changes nothing meanwhile: {cause}"
    if election.rival:
        return f"The daemon waits, and makes no plans: {election.rival}."
    return f"This replica is a standby, and makes no plans. {election.holder} holds the Lease."
