"""A cluster and its provider in memory, on a clock that jumps. The real kube-scheduler still places its pods.

The API server has lists, watches, conflicts, patches, finalizers, evictions and CRDs. It lacks RBAC, webhooks, paging
and most defaults and validation. There are controllers for Deployments, ReplicaSets, DaemonSets, disruption budgets and
volumes, and none for StatefulSets or Jobs. No pod preempts another. `tests/virtual/test_same_answers.py` compares its
answers with those of a real API server.

The loop waits for threads, and not for sockets or child processes. Faults of a connection go on a link of `client`.
"""
