"""A thin layer over HiGHS: a minimising linear program that grows by columns."""

from collections.abc import Mapping

import highspy
import numpy as np

from autoscaler.planning.packing.problem import Floats, Ints

INFINITY = float("inf")


class Program:
    def __init__(self, lower: Floats, upper: Floats) -> None:
        """One row for each pair of bounds."""
        self._highs = highspy.Highs()
        for option, value in {"output_flag": False, "threads": 1, "presolve": "off"}.items():
            self._highs.setOptionValue(option, value)
        nothing = np.zeros(0, np.int32)
        self._highs.addRows(len(lower), lower, upper, 0, nothing, nothing, np.zeros(0))
        self.width = 0

    def add(self, costs: Floats, columns: Ints, rows: Ints, entries: Floats, upper: Floats | None = None) -> None:
        """Add variables from 0 to `upper`. The matrix entries number their columns from 0, in any order."""
        count, order = len(costs), np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns[order], np.arange(count)).astype(np.int32)
        upper = np.full(count, INFINITY) if upper is None else upper
        self._highs.addCols(
            count, costs, np.zeros(count), upper, len(rows), starts, rows[order].astype(np.int32), entries[order]
        )
        self.width += count

    def add_dense(self, costs: Floats, matrix: Floats, upper: Floats | None = None) -> None:
        """`matrix` has one line for each new variable."""
        columns, rows = np.nonzero(matrix)
        self.add(costs, columns, rows, matrix[columns, rows], upper)

    def relax(self) -> tuple[float, Floats, Floats] | None:
        """The optimum, the variables and the rows' duals, or None if there is no optimum."""
        self._highs.run()
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = self._highs.getSolution()
        return self._highs.getObjectiveValue(), np.array(solution.col_value), np.array(solution.row_dual)

    def round(self, first: int, seconds: float) -> Ints | None:
        """The best whole values found for the variables from `first` on."""
        whole = np.arange(first, self.width, dtype=np.int32)
        self._highs.changeColsIntegrality(len(whole), whole, np.ones(len(whole), np.uint8))
        # The node limit is what normally ends the search, so that the result does not depend on the machine's speed.
        limits = {"presolve": "on", "mip_rel_gap": 0.0, "mip_abs_gap": 1e-5, "mip_max_nodes": 50, "time_limit": seconds}
        limits |= {f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost")}
        limits |= {"mip_allow_restart": False, "mip_pscost_minreliable": 0}
        for option, value in limits.items():
            self._highs.setOptionValue(option, value)
        self._highs.run()
        solution = self._highs.getSolution()
        return np.rint(solution.col_value[first:]).astype(np.int64) if solution.value_valid else None


class IntegerProgram:
    """A small minimising program in whole numbers, written row by row."""

    def __init__(self) -> None:
        self._variables: list[tuple[float, float]] = []
        self._bounds: list[tuple[float, float]] = []
        self._entries: list[tuple[int, int, float]] = []

    def variable(self, cost: float, most: float) -> int:
        self._variables.append((cost, most))
        return len(self._variables) - 1

    def require(self, weights: Mapping[int, float], *, least: float = -INFINITY, most: float = INFINITY) -> None:
        """Bound a weighted sum of variables."""
        self._entries += [(variable, len(self._bounds), weight) for variable, weight in weights.items()]
        self._bounds.append((least, most))

    def solve(self, seconds: float) -> Ints | None:
        least, most = np.array(self._bounds, float).T.copy()
        costs, upper = np.array(self._variables, float).T.copy()
        columns, rows, weights = np.array(self._entries, float).reshape(-1, 3).T
        program = Program(least, most)
        program.add(costs, columns.astype(np.int64), rows.astype(np.int64), weights, upper)
        return program.round(0, seconds)
