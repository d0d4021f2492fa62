"""Ways to fill one bin: all of them where they are few, else many good ones at once."""

import numpy as np

from autoscaler.planning.packing.problem import Floats, Ints, Items, how_many_fit


def fill(items: Items, values: Floats, rooms: Floats, caps: Ints, start: Ints, rng: np.random.Generator) -> Ints:
    """Complete each row of `start` to a valuable pattern for that row of `rooms` and `caps`.

    Every row is a greedy search with its own random weights. They advance together, so that numpy does the work.
    """
    sizes, count = items.sizes, len(rooms)
    patterns = start.copy()
    room = rooms - patterns @ sizes
    left = caps - patterns
    clashes = items.clashes if items.clashes.any() else None
    if clashes is not None:
        left[(patterns > 0).astype(np.float32) @ clashes.astype(np.float32) > 0] = 0
    noise = 1 + rng.random((count, 1)) ** 2 * 0.5 * (rng.random(caps.shape) - 0.5)
    worth = (values + values.max() * 1e-6 + 1e-12) * noise
    size_bias = rng.random(count) ** 3 * 0.5 + 1e-9
    step_share = rng.random(count)

    rows = np.arange(count)
    while rows.size:
        free = room[rows]
        possible = left[rows] > 0
        for resource in range(sizes.shape[1]):
            possible &= sizes[:, resource] <= np.maximum(free[:, resource, None], 0)
        # Measuring against the room that is left steers towards items that use up all resources together.
        burden = (1 / np.maximum(free, 1)) @ sizes.T + size_bias[rows, None]
        pick = (possible * worth[rows] / burden).argmax(axis=1)
        going = possible[np.arange(rows.size), pick]
        rows, pick = rows[going], pick[going]
        most = np.minimum(left[rows, pick], how_many_fit(room[rows], sizes[pick]))
        taken = np.maximum(1, (most * step_share[rows]).astype(np.int64))
        patterns[rows, pick] += taken
        left[rows, pick] -= taken
        room[rows] -= taken[:, None] * sizes[pick]
        if clashes is not None:
            left[rows] *= ~clashes[pick]
    return patterns


def every_full_pattern(items: Items, room: Floats, caps: Ints, most: int) -> Ints | None:
    """All patterns to which nothing can be added, or None if listing them takes more than `most` partial ones."""
    sizes = items.sizes
    patterns = np.zeros((1, len(sizes)), np.int64)
    order = sorted(np.flatnonzero(caps), key=lambda item: caps[item])
    for item in order:
        fits = np.minimum(caps[item], how_many_fit(room - patterns @ sizes, sizes[item]))
        fits *= ~(patterns[:, items.clashes[item]] > 0).any(axis=1)
        if item == order[-1]:
            patterns[:, item] = fits
            break
        if fits.sum() + len(fits) > most:
            return None
        patterns = np.repeat(patterns, fits + 1, axis=0)
        patterns[:, item] = np.arange(len(patterns)) - np.repeat(np.cumsum(fits + 1) - fits - 1, fits + 1)
    could_add = (how_many_fit((room - patterns @ sizes)[:, None], sizes) > 0) & (patterns < caps)
    could_add &= ~((patterns > 0) @ items.clashes)
    return patterns[~could_add.any(axis=1) & patterns.any(axis=1)]
