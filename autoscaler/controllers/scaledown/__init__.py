"""Removing and replacing the nodes that are not needed."""
