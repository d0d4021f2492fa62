"""The machine provider protocol, what providers share, and behind it MCM and Cluster API. `choice` picks one."""
