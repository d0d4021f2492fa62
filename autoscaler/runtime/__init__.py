"""What the controllers and the reporting share: the runner, the journal, the latest plans and the daemon's health."""
