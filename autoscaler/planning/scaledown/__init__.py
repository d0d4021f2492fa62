"""Finding nodes to remove.

`removal_rules` says which nodes may go at all. `consolidation` takes the nodes that `repack` proposes, and has
`rescheduling` prove that their pods fit elsewhere. `replace` then looks for cheaper machines for the rest.
`drain_proof` proves a drain once more, just before it starts.
"""
