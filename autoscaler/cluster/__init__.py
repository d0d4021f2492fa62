"""Reading a cluster from its API server or from files, and writing to it."""
