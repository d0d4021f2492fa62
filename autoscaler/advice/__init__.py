"""Which few machine types a cluster should have. Start at `adviser.py`."""
