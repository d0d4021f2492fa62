"""The packer and its bound, against brute force."""

from functools import cache
from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.planning.packing.fluid import lower_bound
from autoscaler.planning.packing.problem import PLENTY, Bins, Demand, Items
from autoscaler.planning.packing.solver import pack

ROOMS = np.array([[10.0, 10], [20, 12], [12, 25]])
PRICES = np.array([1.0, 1.7, 1.9])


def bins_for(count):
    return Bins(ROOMS, np.full((3, count), PLENTY), PRICES, np.full(3, 10_000), np.ones(3, bool))


def solve(sizes, counts, seconds=60, items=None):
    """The price, after checking that every item is packed once and no bin overflows."""
    packed = pack(items or Items.unrelated(sizes), bins_for(len(sizes)), Demand.fixed(counts), seconds, lambda: None)
    contents = np.array([[one.content.get(item, 0) for item in range(len(sizes))] for one in packed])
    assert (contents.sum(axis=0) == counts).all()
    assert (contents @ sizes <= ROOMS[[one.bin for one in packed]]).all()
    return sum(PRICES[one.bin] for one in packed), contents


def optimum(sizes, counts):
    @cache
    def best(left):
        loads = [load for load in product(*(range(count + 1) for count in left)) if any(load)]
        options = (
            (p, load) for load in loads for room, p in zip(ROOMS, PRICES, strict=True) if (load @ sizes <= room).all()
        )
        return min((price + best(tuple(np.subtract(left, load))) for price, load in options), default=0)

    return best(tuple(counts))


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12), st.integers(1, 3)), min_size=1, max_size=3))
def test_small_problems_are_solved_exactly_and_never_beat_the_bound(rows):
    sizes, counts = np.array(rows, float)[:, :2], np.array(rows)[:, 2]
    price, _ = solve(sizes, counts)
    assert abs(price - optimum(sizes, counts)) < 1e-9
    assert lower_bound(sizes, counts, bins_for(len(sizes))) <= price + 1e-9


def random_items(count, most):
    rng = np.random.default_rng(count)
    return rng.integers(3, 50, (count, 2)) / 8, rng.integers(1, most + 1, count)


def test_a_large_problem_ends_near_its_bound_and_always_alike():
    sizes, counts = random_items(25, 60)
    price, contents = solve(sizes, counts)
    assert 1 <= price / lower_bound(sizes, counts, bins_for(25)) < 1.05
    assert (solve(sizes, counts)[1] == contents).all()


def test_with_no_time_at_all_everything_is_still_packed():
    sizes, counts = random_items(400, 2)
    assert 1 <= solve(sizes, counts, seconds=0)[0] / lower_bound(sizes, counts, bins_for(400)) < 1.15


def test_items_that_shun_each_other_never_share_a_bin():
    sizes, counts = random_items(20, 20)
    tags = np.arange(20)[:, None] < 8
    _, contents = solve(sizes, counts, items=Items(sizes, tags, ~tags))
    assert not (contents[:, :8].any(axis=1) & contents[:, 8:].any(axis=1)).any()
