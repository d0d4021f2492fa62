"""A stand-in for Cluster API and four of its infrastructure providers. It has the traps of the real controllers."""
