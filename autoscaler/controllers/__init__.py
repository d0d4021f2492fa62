"""The leader's duties, one to a file. Every write of the daemon starts here."""
