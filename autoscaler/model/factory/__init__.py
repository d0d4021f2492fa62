"""The one place that makes pods which do not exist yet, as Kubernetes would.

Successors, what-if workloads, reserved room and the daemons of new nodes all come from here.
"""
