"""Covering a demand with the cheapest bins. Only numbers: nothing here knows what a pod or a node is."""
