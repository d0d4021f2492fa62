"""The cluster as the planner sees it: its nodes, those to come, and the rules of its pods."""
