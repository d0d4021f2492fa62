"""Buying machines for pending pods."""
