"""Seeded chaos in virtual time. Start reading at `run.py`.

Two replicas run on at most five nodes. For eight minutes the load changes, requests fail or land late, watches lag,
pods turn unready, settings break and leaders die. Odd seeds repack, even ones replace, and every fifth has clones.

A run fails if an eviction takes more than a workload's budget or rollout can spare, or a pod that must stay. It fails
if a machine is deleted from under a pod or before the successors are ready, if a move or deletion follows a stop that
its sender knew of, or if a purchase passes a limit or the pending pods' need. 45 minutes after the last fault, every
pod must be ready and our marks gone. An eviction is judged without the changes that its sender could not know of.

That the test can fail is shown by putting these faults into the daemon. CI runs the first seed that finds each.

    3    an eviction whose answer is lost drops its move; a drain under way ignores a stop
    5    a dry run that fails is read as "not allowed"
    18   a single replica is evicted off any node
    29   the pods of a workload that was unready at the proof do not wait for their turn
    89   a pod that turns unready during a slow read still counts as ready
"""
