"""A real control plane on loopback, with simulated machines.

Most nodes register within two seconds, and one in four takes up to five more. A node makes its pool's annotations for
reservations, capacity, labels, volume limits and devices come true. The scheduler has the profiles `default-scheduler`
and `bin-packing-scheduler`, and the default StorageClass makes zonal volumes on first use.

No container runs, and there are no node heartbeats, no evictions from unready nodes and no admission by the kubelet.
etcd listens on loopback without authentication, so other users of the computer can read the sandbox.
"""
