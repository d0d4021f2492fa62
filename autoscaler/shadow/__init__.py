"""A made-up view of the cluster, and the real kube-scheduler that runs against it.

The API listens on loopback, demands a random token and absorbs every write. The scheduler starts when it is first
needed, and stops after 30 idle seconds. If it dies, or gives no verdict for 20 seconds, it is restarted and the plan is
made again. The third failure is an error.
"""
