"""A cluster and its provider in memory, on a clock that jumps. The real kube-scheduler still places its pods."""
