"""The conditions that we write to the status of others' resources."""

from collections.abc import Iterable
from typing import NamedTuple

from autoscaler.model.kinds import Obj, condition_of
from autoscaler.model.times import format_time


class StatusCondition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


def changed_conditions(obj: Obj, wanted: Iterable[StatusCondition], now: float) -> list[Obj]:
    """Those that the object does not have yet, as they are to be stored."""
    changed = []
    for condition in wanted:
        last, fields = condition_of(obj, condition.type), condition._asdict()
        if not fields.items() <= last.items():
            since = last.get("lastTransitionTime") if last.get("status") == condition.status else None
            fields |= {"observedGeneration": obj["metadata"].get("generation", 1)}
            changed.append(fields | {"lastTransitionTime": since or format_time(now)})
    return changed
