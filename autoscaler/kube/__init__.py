"""The live API server: client, credentials, watches, cache and leader election."""
