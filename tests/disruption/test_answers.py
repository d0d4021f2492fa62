"""Yes, no and unknown."""

import pytest

from autoscaler.controllers.answers import No, Unknown, Yes, answer_to
from autoscaler.controllers.disruption.marks import format_moving, parse_moving
from autoscaler.controllers.owners import OwnerKey
from autoscaler.kube.client import ApiError
from autoscaler.kube.writes import SeveralErrors
from autoscaler.model.errors import ClusterError


@pytest.mark.parametrize(
    ("error", "answer"),
    [
        *((ApiError(status, ""), No) for status in (400, 403, 404, 409, 422)),
        *((ApiError(status, ""), Unknown) for status in (302, 401, 408, 429, 500, 503, 504)),
        (ApiError(429, "", causes=["DisruptionBudget"]), No),
        (ClusterError("no answer in time"), Unknown),
        (SeveralErrors([ApiError(403, ""), ApiError(422, "")]), No),
        (SeveralErrors([ApiError(403, ""), ApiError(500, "")]), Unknown),
    ],
)
def test_only_a_refusal_of_the_request_itself_is_a_no(error, answer):
    assert type(answer_to(error)) is answer


@pytest.mark.parametrize("answer", [Yes(True), No(ApiError(403, "")), Unknown(ClusterError())])
def test_no_answer_can_be_read_as_true_or_false(answer):
    with pytest.raises(TypeError):
        bool(answer)


def test_the_note_of_moves_keeps_its_format_and_one_that_cannot_be_read_names_no_owners():
    text = '{"version":1,"owners":[["ReplicaSet","shop","web-1"]]}'
    assert parse_moving(text) == {OwnerKey("ReplicaSet", "shop", "web-1")}
    assert format_moving(parse_moving(text)) == text
    assert [parse_moving(bad) for bad in ("", "[]", '{"version":1}', text.replace(":1", ":2"))] == [None] * 4
