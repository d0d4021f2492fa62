"""Makes one history of several, which may overlap or fill each other's gaps. Each moment is taken from one of them."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from autoscaler.reporting.history.entries import Entry


class _Reader:
    """Goes through one history, and adds up what its current segment has said so far."""

    def __init__(self, entries: Iterator[Entry]) -> None:
        self._entries = entries
        self._sum = Entry(at=0)
        self.upcoming = next(entries, None)

    @property
    def is_in_a_segment(self) -> bool:
        return self.upcoming is not None and not self.upcoming.version

    def as_one_entry(self, at: float) -> Entry:
        total = self._sum
        pools, objects, shapes, load = dict(total.pools), dict(total.objects), dict(total.shapes), dict(total.load)
        return replace(total, at=at, pools=pools, objects=objects, shapes=shapes, load=load)

    def advance(self, entry: Entry) -> None:
        if entry.version:
            self._sum = Entry(at=entry.at, version=entry.version, kubernetes_version=entry.kubernetes_version)
        total = self._sum
        total.pools.update(entry.pools)
        total.objects.update(entry.objects)
        total.shapes.update(entry.shapes)
        total.load.update(entry.load)
        paid = total.paid if entry.paid is None else entry.paid
        self._sum = replace(total, paid=paid, settings=entry.settings or total.settings)
        self.upcoming = next(self._entries, None)


def joined(histories: Iterable[Iterator[Entry]]) -> Iterator[Entry]:
    """In the order of time. A history is followed to the end of its segment, and then whichever goes on first."""
    readers = [_Reader(entries) for entries in histories]
    followed: _Reader | None = None
    latest = -1.0
    while offers := [(reader.upcoming, reader) for reader in readers if reader.upcoming]:
        entry, reader = min(offers, key=lambda offer: (offer[0].at, offer[1] is not followed))
        if reader is followed and entry.at < latest:
            followed = None  # A clock was set back, or two downloads were pasted together.
        elif reader is not followed and entry.at > latest and not (followed and followed.is_in_a_segment):
            followed = reader
            if not entry.version:
                yield reader.as_one_entry(latest)
        if reader is followed:
            latest = entry.at
            yield entry
        reader.advance(entry)
