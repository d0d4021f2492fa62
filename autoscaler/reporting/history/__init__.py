"""The daemon's record of the load and of what the cluster cost, which `replay` plays again."""
