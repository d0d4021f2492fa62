"""The machine provider protocol, and MCM behind it."""
