"""What came of a request: yes, no or unknown. Unknown is never a no, and so an answer has no truth value."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from autoscaler.kube.client import ApiError, lacks_permission
from autoscaler.kube.writes import SeveralErrors, as_one
from autoscaler.model.errors import ClusterError
from autoscaler.providers.protocol import Refused

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Answer:
    def __bool__(self) -> NoReturn:
        raise TypeError("an answer is yes, no or unknown; ask for the one that you mean")


@dataclass(frozen=True)
class Yes(_Answer, Generic[T_co]):
    value: T_co


@dataclass(frozen=True)
class No(_Answer):
    """The request was refused, by the API server or by a guard of our own. Nothing has changed."""

    error: ApiError | Refused

    @property
    def is_outdated(self) -> bool:
        """Whether it was decided on objects that have changed or gone since. Read them, and decide again."""
        return isinstance(self.error, Refused) or self.error.status in (404, 409, 410)

    @property
    def is_by_budget(self) -> bool:
        """Whether a disruption budget refused an eviction, which it may do only for now."""
        return isinstance(self.error, ApiError) and self.error.status == 429

    @property
    def lacks_permission(self) -> bool:
        return lacks_permission(self.error)


@dataclass(frozen=True)
class Unknown(_Answer):
    """Nobody has said no. If the request was a write, it may have been made, or may yet be."""

    error: ClusterError


Answer = Yes[T] | No | Unknown


async def ask(request: Awaitable[T]) -> Answer[T]:
    try:
        return Yes(await request)
    except Refused as refusal:
        return No(refusal)
    except ClusterError as error:
        return answer_to(error)


def answer_to(error: ClusterError) -> No | Unknown:
    """Several errors are a no only if each of them is."""
    errors = error.errors if isinstance(error, SeveralErrors) else [error]
    refusals = [each for each in errors if isinstance(each, ApiError) and _is_refusal(each)]
    if len(refusals) < len(errors):
        return Unknown(error)
    first = refusals[0]
    return No(first if first is error else ApiError(first.status, str(error), causes=first.causes))


def _is_refusal(error: ApiError) -> bool:
    """An expired token, a timeout and an overloaded server say nothing about the request itself."""
    if error.status == 429:
        return "DisruptionBudget" in error.causes
    return 400 <= error.status < 500 and error.status not in (401, 408)


def require(*answers: Answer[object]) -> None:
    """Raise unless all are yes. The runner then has the controller decide again, a little later."""
    errors = [answer.error for answer in answers if not isinstance(answer, Yes)]
    if failures := [error for error in errors if isinstance(error, ClusterError)]:
        raise as_one(failures)
    if len(errors) == 1:
        raise errors[0]
    if errors:
        raise Refused("; ".join(map(str, errors)))


def require_if_permitted(*answers: Answer[object]) -> None:
    """As `require`, but a missing permission only switches one feature off, and the executor has reported that."""
    require(*(answer for answer in answers if not (isinstance(answer, No) and answer.lacks_permission)))


def unexpected(answer: Answer[object]) -> str:
    """What went wrong, unless that is only a race with another writer, or a missing permission that is reported."""
    if isinstance(answer, Yes) or (isinstance(answer, No) and (answer.is_outdated or answer.lacks_permission)):
        return ""
    return str(answer.error)
