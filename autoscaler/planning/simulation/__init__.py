"""Puts simulated nodes and pods before the real scheduler, and reads its answers."""
