import pytest

from benchmarks.paper import Paper


@pytest.fixture
def paper():
    return Paper()


@pytest.fixture
def two_sizes(paper):
    paper.pool("small")
    paper.pool("large", cpu=8, gib=32, price=2.5)
    return paper


@pytest.fixture
def zones(paper):
    for zone in "abc":
        paper.pool(zone, zone=zone)
    return paper
