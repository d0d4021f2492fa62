"""Finding nodes for pods. `attempt.py` holds the steps."""
