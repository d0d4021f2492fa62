"""How long a new node is waited for."""

from autoscaler.model.nodes import Node
from autoscaler.providers.protocol import Inventory


def provision_deadline(node: Node, inventory: Inventory, default: float) -> float:
    """The provision time of its pool, or else the `default`, after it registered."""
    pool, _ = inventory.by_node.get(node.name, (None, None))
    return node.created + ((pool and pool.provision_time) or default)
