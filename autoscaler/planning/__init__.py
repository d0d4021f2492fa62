"""From a snapshot to a plan. Python does the arithmetic; the scheduler has the last word."""
