"""The demo: a story played on the sandbox, and a view of it."""
