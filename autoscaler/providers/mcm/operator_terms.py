"""What pools cost and hold if their node templates are not believed.

Gardener fills a node template from the Shoot, which the cluster's owner writes. A MachineDeployment's own annotations
and the flags are the operator's.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from autoscaler.model.capacity_types import places_of
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import GPU, PREFIX, REGION, ZONE, Obj, annotations_of, get_path
from autoscaler.model.marks import POOL_STATE
from autoscaler.model.options import Options
from autoscaler.model.pools import OperatorTerms, Pool
from autoscaler.model.quantities import parse_resources
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.annotations import PARSERS, PoolSettings, read_settings
from autoscaler.providers.mcm import objects
from autoscaler.providers.mcm.annotations import pool_annotations
from autoscaler.providers.mcm.kinds import MACHINE_CLASS, MACHINE_DEPLOYMENT
from autoscaler.providers.prices import estimate, scale_estimates

# With our state among them, the owner cannot take the machines that we bought out of the count by opting the pool out.
_SIGNS_OF_A_POOL = frozenset({POOL_STATE, *PARSERS})


def with_operator_terms(pools: Sequence[Pool], snapshot: Snapshot, options: Options) -> list[Pool]:
    if not (options.max_price_total or options.cores_total or options.memory_total or options.gpu_total):
        return list(pools)
    usable = {pool.name: pool for pool in pools}
    plain: dict[str, Pool] = {}
    for deployment in snapshot.of(MACHINE_DEPLOYMENT).values():
        name = deployment["metadata"]["name"]
        if name in options.pool_limits or not _SIGNS_OF_A_POOL.isdisjoint(pool_annotations(deployment)):
            with suppress(InputError):  # Nothing is known of its machines, and the inventory says so.
                plain.setdefault(name, _without_template(deployment, snapshot, options, usable.get(name)))
    plain = {pool.name: pool for pool in scale_estimates(list(plain.values()))}
    unusable = sum(pool.price * max(pool.size, pool.prepaid) for name, pool in plain.items() if name not in usable)
    terms = {
        name: OperatorTerms(
            price=pool.price, prepaid=pool.prepaid, capacity=pool.capacity, price_of_unusable_pools=unusable
        )
        for name, pool in plain.items()
    }
    return [replace(pool, operator_terms=terms.get(pool.name)) for pool in pools]


def _without_template(deployment: Obj, snapshot: Snapshot, options: Options, whole: Pool | None) -> Pool:
    meta, own = deployment["metadata"], _own_settings(deployment)
    class_name = get_path(deployment, "spec", "template", "spec", "class", "name", default="")
    machine_class = snapshot.of(MACHINE_CLASS).get(f"{meta['namespace']}/{class_name}", {})
    hardware = objects.read(machine_class, objects.ClassBody).node_template
    capacity = parse_resources(hardware.capacity) | parse_resources(hardware.virtual_capacity) | own.capacity
    capacity[GPU] = capacity.pop("gpu", 0) or capacity.get(GPU, 0)
    places = places_of({ZONE: hardware.zone, REGION: hardware.region})
    known = [own.price, options.operators_price_of(hardware.instance_type, places, own.capacity_type)]
    if whole:  # The flag may list the type only for the zone or the capacity type that the template names.
        known.append(options.operators_price_of(hardware.instance_type, whole.places, whole.capacity_type))
    price = next((each for each in known if each is not None), None)
    return Pool(
        name=meta["name"],
        capacity=capacity,
        capacity_type=own.capacity_type,
        price=estimate(capacity, own.capacity_type) if price is None else price,
        price_is_estimate=price is None,
        prepaid=own.prepaid,
        size=whole.size if whole else max(0, objects.read(deployment, objects.DeploymentBody).spec.replicas),
        max_size=0,
    )


def _own_settings(deployment: Obj) -> PoolSettings:
    """Only those that bear on a cap. A fault in any other must not hide the pool's price."""
    keys = [PREFIX + name for name in ("price", "prepaid", "capacity", "capacity-type")]
    try:
        return read_settings({key: text for key, text in annotations_of(deployment).items() if key in keys}, {})
    except InputError:
        return PoolSettings()
