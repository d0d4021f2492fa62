import pytest

from benchmarks.paper import Paper
from tests.devices.samples import CARD_CLASS


@pytest.fixture
def paper():
    paper = Paper()
    paper.objects.append(CARD_CLASS)
    return paper
