"""Removing and replacing nodes. One controller decides, and one queue carries its decisions out.

In the order of a removal:

    controller     makes the plan (`rounds`), and picks the nodes that are due and have a slot (`slots`)
    eligibility    may this node go now, and if not, why? It reads the `timers` and the `price_history`
    proof          asks the scheduler where the pods would go
    queue          holds the drains under way, and alone changes them. Others read `drains`
    phases         a drain as a frozen value, one for each phase
    drain          `step`: what a drain does next, as a plain function of the `cluster`. It returns one of the `steps`
    evicting       the same while its pods move. `moves` says whose turn it is, and `successors` when a move is over
    draining       calls `step`, and sends what it asks for: `reads`, and commands to the executor
    ledger         our writes that the cache does not show yet
    taints         makes the Nodes' marks match the drains

The last command has the provider delete the machine, which each one does in its own `removal`.

`replacement` buys before a drain. `recovery` and `reattach` deal with what a drain that was undone leaves behind, and
`setbacks` keeps it from being tried again in vain.
"""
