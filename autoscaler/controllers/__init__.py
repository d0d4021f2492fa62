"""The reconcilers that the leader runs. docs/architecture.md says how they fit together."""
