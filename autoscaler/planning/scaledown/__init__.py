"""Doing without nodes. `shrink.py` decides, and `drain.py` proves a drain again before it starts."""
