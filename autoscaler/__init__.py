"""A node autoscaler that asks the real kube-scheduler."""
