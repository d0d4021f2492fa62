"""Seeded chaos in virtual time. docs/sandbox.md says what strikes and what must hold. Start reading at `run.py`."""
