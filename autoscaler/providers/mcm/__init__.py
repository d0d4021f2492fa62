"""Gardener's machine-controller-manager (MCM) as a machine provider. One MachineDeployment is one pool.

`kinds` has MCM's kinds, labels and taints, which the core learns from there. `checks` is its part of `doctor`.

Reading serves files and clusters alike. `inventory` keeps all pools up to date, and `pools` describes one. It builds on
`deployment` (what the objects say), `machines` (the state of each machine) and `guards` (what may be changed).

Writing starts in `provider`. All about deleting machines is in `removal`. Both send their requests through `api`.
"""
