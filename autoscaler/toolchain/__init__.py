"""Finds or fetches the Kubernetes binaries."""
