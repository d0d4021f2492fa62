"""Gardener's machine-controller-manager (MCM) as a machine provider."""
