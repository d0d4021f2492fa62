"""What a new node of each pool will look like. A live sibling is believed before the pool's declaration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, Kind, Obj, dig
from autoscaler.model.pools import Pool, declared_room
from autoscaler.model.quantities import Resources, spell, spell_resources
from autoscaler.model.reasons import Notice
from autoscaler.planning.world.daemons import Daemons
from autoscaler.planning.world.sites import Site, Standing

_PER_NODE_LABELS = (HOST, "node.gardener.cloud/machine-name", "node.machine.sapcloud.io/")
# Gardener's kube-proxy selects on this label, which no pool declares.
_VERSION_LABEL = "worker.gardener.cloud/kubernetes-version"
_MACHINE_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")
_SIBLINGS = 10
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Template:
    pool: Pool
    site: Site

    def build(self, name: str, standing: Standing) -> Site:
        node = {**self.site.node, "metadata": {"name": name, "labels": self.site.labels | {HOST: name}}}
        return replace(self.site, name=name, node=node, standing=standing, companions=copy_companions(self.site, name))


def copy_companions(source: Site, name: str) -> tuple[tuple[Kind, Obj], ...]:
    copies = []
    for index, (kind, original) in enumerate(source.companions):
        if kind is kinds.CSI_NODE:
            meta = {"name": name, "annotations": kinds.annotations_of(original)}
            copies.append((kind, {"metadata": meta, "spec": original.get("spec", {})}))
        else:
            device_pool = original["spec"].get("pool", {})
            renamed = device_pool | {"name": f"{device_pool.get('name', '')}@{name}"}
            spec = original["spec"] | {"nodeName": name, "pool": renamed}
            copies.append((kind, {"metadata": {"name": f"{name}-{index}"}, "spec": spec}))
    return tuple(copies)


def build_templates(
    pools: Sequence[Pool], siblings: Mapping[str, Sequence[Site]], daemons: Daemons
) -> tuple[dict[str, Template], list[Notice]]:
    """`siblings` are each pool's ready nodes of its current machine class, newest first."""
    templates, notices = {}, []
    examples = [own[0] for own in siblings.values() if own]
    version = {key: value for site in examples for key, value in site.labels.items() if key == _VERSION_LABEL}
    for pool in pools:
        own = siblings.get(pool.name, ())[:_SIBLINGS]
        cousins = [site for other in pools if _same_machine(pool, other) for site in siblings.get(other.name, ())[:1]]
        declared = declared_room(pool)
        allocatable = _allocatable(declared, own, cousins)
        name = f"{pool.name}-template"
        labels = version | pool.labels | _common_labels(own) | {HOST: name}
        node = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": list(pool.taints)},
            "status": {"allocatable": spell_resources(allocatable)},
        }
        if own and (features := dig(own[0].node, "status", "declaredFeatures")):
            node["status"] = {"allocatable": spell_resources(allocatable), "declaredFeatures": features}
        residents = daemons.on(node, own[0].name if own else "", [site.name for site in examples])
        companions = _companions(pool, name, own, cousins)
        site = Site(name, node, Standing.NEW, pool.name, companions, residents, is_virtual=True)
        templates[pool.name] = Template(pool, site)
        if own and (differences := _differences(pool, declared, site)):
            message = f"node {own[0].name} differs from the pool's template, so plans follow the node: {differences}"
            notices.append(Notice(f"Pool {pool.name}", message))
    return templates, notices


def _same_machine(pool: Pool, other: Pool) -> bool:
    return bool(pool.instance_type) and all(
        getattr(pool, field) == getattr(other, field) for field in ("instance_type", "capacity", "reserved")
    )


def _allocatable(declared: Resources, own: Sequence[Site], cousins: Sequence[Site]) -> Resources:
    if not own:
        # Other pools may be configured otherwise, so they can only show that a machine is smaller than declared.
        seen = {name: min(site.allocatable.get(name, 0) for site in cousins) for name in ("cpu", "memory") if cousins}
        return declared | {name: min(amount, declared.get(name, amount)) for name, amount in seen.items() if amount}
    # Machines vary a little, so count on the smallest. A device plugin may be down on one node, but not on all.
    return {
        name: (min if name in _MACHINE_RESOURCES else max)(site.allocatable.get(name, 0) for site in own)
        for name in sorted({name for site in own for name in site.allocatable})
    } | {name: declared[name] for name in _MACHINE_RESOURCES if name in declared and name not in own[0].allocatable}


def _common_labels(sites: Sequence[Site]) -> dict[str, str]:
    """Labels that only some nodes have were put there by hand."""
    return {
        key: value
        for key, value in (sites[0].labels if sites else {}).items()
        if not key.startswith(_PER_NODE_LABELS) and all(site.labels.get(key) == value for site in sites)
    }


def _companions(pool: Pool, name: str, own: Sequence[Site], cousins: Sequence[Site]) -> tuple[tuple[Kind, Obj], ...]:
    copies = next((copy_companions(site, name) for site in (*own, *cousins) if site.companions), ())
    csi_node = next((obj for kind, obj in copies if kind is kinds.CSI_NODE), {"metadata": {"name": name}})
    drivers = {driver.get("name"): driver for driver in dig(csi_node, "spec", "drivers", default=())}
    for driver, count in pool.volume_limits.items():
        drivers[driver] = {"name": driver, "nodeID": name, **drivers.get(driver, {}), "allocatable": {"count": count}}
    slices = tuple(copy for copy in copies if own and copy[0] is kinds.RESOURCE_SLICE)
    return ((kinds.CSI_NODE, csi_node | {"spec": {"drivers": list(drivers.values())}}), *slices) if drivers else slices


def _differences(pool: Pool, declared: Resources, site: Site) -> str:
    resources = [
        f"{name} is {spell(name, real)}, not {spell(name, amount)}"
        for name, amount in declared.items()
        if abs((real := site.allocatable.get(name, 0)) - amount) > _TOLERANCE * amount
    ]
    labels = [f"label {k} is {site.labels[k]}, not {v}" for k, v in pool.labels.items() if site.labels[k] != v]
    return "; ".join([*resources, *labels])
