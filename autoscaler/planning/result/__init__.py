"""Writes down what the planner arrived at as a Plan, with its cost and a lower bound on that."""
