"""Plays a history through the real controllers in virtual time, and says what it would have cost."""
