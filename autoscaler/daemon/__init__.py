"""The long-running process: election, controller registry, health, metrics and pages."""
