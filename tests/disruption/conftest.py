import pytest

from tests.disruption.paper_drain import PaperDrain


@pytest.fixture
def paper():
    return PaperDrain()
