"""What every controller runs on: when it wakes, how it is retried, and how its health is seen."""
