"""The long-running process: it puts the controllers together, and serves the routes."""
