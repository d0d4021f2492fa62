"""The machine provider protocol, what providers share, and behind it MCM and Cluster API. `choice` picks one.

A new provider supplies these, and is added to `choice`, and to `REGISTERED` in `autoscaler/__init__.py`:

    ProviderApi      `model/provider_api.py`: which kinds to watch and keep, and what its labels and taints mean
    DaemonProvider   `protocol`: reading pools, buying and deleting. `object_provider` has all of that which holds for
                     any provider whose pools are Kubernetes objects
    ProviderChecks   `checks`: its permissions and checks in `doctor`

For pools on demand it passes its pools through `on_demand`, and writes its own objects in a `cloner`. A stand-in under
`sandbox/` then lets the providers' common tests and the chaos test run against it.
"""
