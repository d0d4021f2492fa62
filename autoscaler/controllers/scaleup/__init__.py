"""Buying machines for pending pods, and handing the pods over to them."""
