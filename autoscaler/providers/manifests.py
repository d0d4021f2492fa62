"""Helpers for printing a provider's objects so that they can be applied."""

from collections.abc import Mapping

import msgspec
import yaml

from autoscaler.model.kinds import Obj, labels_of


def as_yaml(*documents: object) -> str:
    """Through JSON, so that an object which stands twice is not written as an alias."""
    return str(yaml.safe_dump_all(msgspec.json.decode(msgspec.json.encode(documents)), sort_keys=False))


def by_name(objects: Mapping[str, Obj]) -> dict[str, Obj]:
    return {obj["metadata"]["name"]: obj for obj in objects.values()}


def as_manifest(obj: Obj) -> Obj:
    labels = {"labels": labels_of(obj)} if labels_of(obj) else {}
    meta = {"name": obj["metadata"]["name"], "namespace": obj["metadata"].get("namespace"), **labels}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": meta}
