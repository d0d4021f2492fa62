"""Measurements of price, time and memory. `python -m benchmarks` runs them; docs/performance.md gives the method."""
