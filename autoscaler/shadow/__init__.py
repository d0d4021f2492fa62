"""A made-up view of the cluster, and the real kube-scheduler that runs against it."""
