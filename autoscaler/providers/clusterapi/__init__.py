"""Cluster API as a machine provider. One MachineDeployment, or a MachineSet without one, is one pool.

`kinds` has its kinds, labels and taints, which the core learns from there. `checks` is its part of `doctor`.

Reading serves files and clusters alike. `gathering` finds each pool's objects, `view` says what they mean, `machines`
and `failures` judge each machine, `pools` describes the whole, and `inventory` keeps all pools up to date.

Writing starts in `provider`. All about deleting machines is in `removal`. Both send their requests through `api`.
"""
