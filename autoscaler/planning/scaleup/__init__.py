"""Finding nodes for pods.

`triage` picks the pods to plan for, and `pod_classes` groups them. `search` makes one or more attempts, and `attempt`
holds the steps of one. Most other modules turn the pods' constraints into numbers for the `proposal`.
"""
