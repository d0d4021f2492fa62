"""A stand-in for machine-controller-manager, which shares no code with the adapter that it is there to test."""
