"""A stand-in for machine-controller-manager, which shares no code with the adapter that it is there to test.

It follows MCM's source for the release in its own Deployment's image, and has the side effects that were seen with
v0.60.2, v0.61.3 and v0.62.1 running: throw-away machines, early retries, freezes, and a revision history that fills up.
A real MCM checks creation timeouts once a minute, and takes 20 to 40 seconds to delete a machine.

It lacks the strategy `Recreate`, the replacement of a machine whose in-place update failed, MCM's Leases and Node
finalizer, and its freeze when an API server is lost.
"""
