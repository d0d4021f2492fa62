"""The reconcilers that the leader runs. docs/contributing.md has the rules that they keep.

    scaleup/        buys, backs off, gives a gang's machines back, and looks after clones and the provider's objects
    handover/       gets pending pods onto the nodes that were bought for them
    disruption/     removes and replaces nodes
    reservations/   writes the status of Reservations, CapacityBuffers and ProvisioningRequests

Each hears every change in the cache and every event in the journal, and decides in `notice` whether that concerns it.
They share `index`, `arrivals`, `destinations`, `gangs`, the provider's inventory and the latest plans. Scale-up and
scale-down take turns at one planner, and a second starts if pending pods would wait over two seconds.

What survives a leader is in the cluster. Orders, backoffs and replacements are in a pool's state, written together with
its size. Holds, timers and drains are marks on Nodes. A new leader finishes purchases and hand-overs, and gives drained
nodes back, since the cluster may have changed since the proof. Before it buys in its first minute it changes each
pool's state, so that a purchase of the old leader has landed or fails. The rest is in memory, and losing it costs at
most a spare node, one more try of a drain, or two tries of a purchase.

Nodes are written with `update`, and drained under cluster-autoscaler's taint, because its role and the tolerations of
system pods are made for that.
"""
