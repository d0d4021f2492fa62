"""Advised pools as the entries of a Shoot's `spec.provider.workers`, each copied from the worker that it succeeds."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from autoscaler.inputs.documents import objects_of_kind
from autoscaler.inputs.text import Broken, name_of, opened
from autoscaler.model.catalogue import Catalogue, MachineType
from autoscaler.model.errors import InputError
from autoscaler.model.kinds import Obj, get_path
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import parse_quantity, parse_resources
from autoscaler.providers.annotations import inherited, price_and_reservation
from autoscaler.providers.mcm import copies, objects
from autoscaler.providers.mcm.cloud_profile import CloudProfile
from autoscaler.providers.mcm.kinds import POOL_LABEL
from autoscaler.providers.mcm.objects import Fields
from autoscaler.providers.retyping import Retyped, name_for, relabelled, slug

_LONGEST_NAME = 15


class _Machine(Fields, frozen=True):
    type: str
    image: dict[str, object] | None = None


class _Worker(Fields, frozen=True):
    """The fields that we compute with. All others are copied as they are."""

    name: str
    machine: _Machine
    minimum: int = 0
    maximum: int = 0
    zones: tuple[str | int, ...] = ()
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    volume: dict[str, object] | None = None
    provider_config: dict[str, object] | None = None


class Shoot:
    def __init__(self, path: Path, catalogue: Catalogue | None) -> None:
        self._file, self._profile = name_of(path), catalogue if isinstance(catalogue, CloudProfile) else None
        self._workers: dict[str, Obj] = {}
        self._reserved: dict[str, dict[str, int]] = {}
        with opened(path) as data:
            if len(found := objects_of_kind(data, ["Shoot"])) != 1:
                raise Broken(1, f"expected one Shoot, and found {len(found)}")
            [(line, shoot)] = found
            workers = get_path(shoot, "spec", "provider", "workers")
            if not (workers and isinstance(workers, list)):
                raise Broken(line, "spec.provider.workers: expected a list of workers")
            for index, worker in enumerate(workers):
                try:
                    self._add(worker, get_path(shoot, "spec", "kubernetes", "kubelet"))
                except InputError as error:
                    raise Broken(line, f"spec.provider.workers[{index}]: {error}") from None

    def _add(self, worker: Obj, shoots_kubelet: Obj | None) -> None:
        name = objects.read(worker, _Worker).name
        kubelet = get_path(worker, "kubernetes", "kubelet", default=shoots_kubelet)  # One replaces the other whole.
        given = {each: get_path(kubelet, "kubeReserved", each, default=0) for each in ("cpu", "memory")}
        parse_quantity("volume.size", get_path(worker, "volume", "size", default=0))
        self._workers[name], self._reserved[name] = worker, parse_resources(given)

    def _worker_of(self, pool: Pool) -> Obj:
        if (name := pool.labels.get(POOL_LABEL, "")) not in self._workers:
            cause = f"is of the worker {name}, which the Shoot lacks" if name else f"has no label {POOL_LABEL}"
            raise InputError(f"{self._file}: pool {pool.name} {cause}")
        return self._workers[name]

    def permits(self, source: Pool, other: MachineType, keeps_name: bool) -> bool:
        """Whether Gardener would admit the pool's worker with that type."""
        worker = self._worker_of(source)
        reserved = self._reserved[worker["name"]]
        if other.cpu <= reserved["cpu"] or other.memory <= reserved["memory"]:
            return False
        if keeps_name and "InPlace" in str(worker.get("updateStrategy")):
            return False
        name, version = (str(get_path(worker, "machine", "image", field)) for field in ("name", "version"))
        return not self._profile or self._profile.image_fits(name, version, other.name)

    def workers_for(self, advised: Sequence[Retyped], today: Sequence[Pool]) -> list[Obj]:
        """The whole list. A worker whose pools we do not manage stays as it is."""
        managed = {self._worker_of(pool)["name"] for pool in today}
        groups = defaultdict(list)
        for each in advised:
            groups[self._worker_of(each.source)["name"], each.machine_type].append(each)
        entries = [worker for name, worker in self._workers.items() if name not in managed]
        for (name, other), members in groups.items():
            entry = copy.deepcopy(self._workers[name])
            if other:
                # The name of a worker with another type would roll that worker, and one that is left out deletes it.
                inherits_name = members[0].keeps_name and (name, None) not in groups
                taken = {each["name"] for each in entries}
                if not inherits_name or name in taken:
                    entry["name"] = _free_name(name, other, taken | self._workers.keys())
                self._retype(entry, other, members)
            entries.append(entry | self._limits(entry, [each.pool for each in members]))
        most = self._profile.max_nodes_total if self._profile else 0
        if most and (least := sum(entry.get("minimum", 0) for entry in entries)) > most:
            raise InputError(f"the workers' minimums add up to {least}, above the profile's maxNodesTotal of {most}")
        return entries

    def _retype(self, entry: Obj, other: MachineType, members: Sequence[Retyped]) -> None:
        old_type, pools = entry["machine"]["type"], [each.pool for each in members]
        entry["machine"] |= {"type": other.name, "architecture": other.architecture}
        if zones := entry.get("zones"):
            entry["zones"] = [zone for zone in zones if any(_is_in(pool, str(zone)) for pool in pools)] or zones
        if labels := entry.get("labels"):
            entry["labels"] = relabelled(labels, old_type, other)
        dearest = max(pools, key=lambda pool: pool.price)
        kept = inherited(entry.get("annotations") or {}, old_type, other)
        entry["annotations"] = kept | price_and_reservation(dearest)
        if config := entry.get("providerConfig"):
            entry["providerConfig"] = {key: value for key, value in config.items() if key not in copies.TIED_TO_A_TYPE}
            if isinstance(capacity := get_path(config, "nodeTemplate", "capacity"), dict):
                capacity.update(copies.capacity_of(other))
        if size := get_path(entry, "volume", "size"):
            least = self._profile.least_volume[other.name] if self._profile else 0
            entry["volume"]["size"] = f"{math.ceil(max(parse_quantity('size', size), least) / 2**30)}Gi"

    def _limits(self, entry: Obj, pools: Sequence[Pool]) -> Obj:
        """Gardener divides both over the zones, so a maximum below their number would leave a zone without machines."""
        least, most = sum(pool.min_size for pool in pools), sum(pool.max_size for pool in pools)
        most = most and max(most, len(entry.get("zones") or ()))
        if self._profile and self._profile.max_nodes_total:
            most = min(most, self._profile.max_nodes_total)
        return {"minimum": least, "maximum": max(least, most)}


def _is_in(pool: Pool, zone: str) -> bool:
    """On Azure a Shoot has only the number of the zone."""
    return pool.zone == zone or pool.zone.endswith(f"-{zone}")


def _free_name(source: str, other: MachineType, taken: Collection[str]) -> str:
    plain = slug(other.name)
    numbered = (name_for(f"{source}{attempt or ''}", other.name, _LONGEST_NAME) for attempt in range(len(taken) + 1))
    return next(name for name in (plain, *numbered) if len(name) <= _LONGEST_NAME and name not in taken)
