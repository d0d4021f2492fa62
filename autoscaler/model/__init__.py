"""The values that every other layer passes around. No I/O."""
