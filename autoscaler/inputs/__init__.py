"""Reads objects from files, and expands what-if workloads into pods."""
