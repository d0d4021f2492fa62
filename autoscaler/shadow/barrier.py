"""A pod that the scheduler can bind only once it has seen every change made to the view so far.

Watches are ordered within a kind, not across kinds. So each barrier ends every stream that matters with a marker, and
sends a probe pod that needs them all:

    nodes       the marker node gets a new epoch label, which the probe selects
    pods        the previous probe leaves, which frees the marker node's only pod slot
    storage     the probe mounts a new claim and volume, of a driver that the previous CSINode allowed no volume
    devices     the probe has a new ResourceClaim, for the one device of a new ResourceSlice
"""

import re

from autoscaler.model import kinds
from autoscaler.model.kinds import PREFIX, Obj
from autoscaler.shadow.config import PROBE_PROFILE
from autoscaler.shadow.view import ShadowView

MARKER = "shadowscale-marker"
_EPOCH = PREFIX + "epoch"
_STORAGE = {kinds.CSI_NODE, kinds.CLAIM, kinds.VOLUME}
_DEVICES = {kinds.RESOURCE_CLAIM, kinds.RESOURCE_SLICE}


class Markers:
    def __init__(self, view: ShadowView) -> None:
        self._view = view
        self._epoch = 0
        self._storage_epoch = 0
        self._mark_storage()
        self._device_name = ""
        selector = {"cel": {"expression": f'device.driver == "{MARKER}"'}}
        view.put(kinds.DEVICE_CLASS, {"metadata": {"name": MARKER}, "spec": {"selectors": [selector]}})

    def advance(self) -> Obj:
        """Append the markers to the streams, and return the probe."""
        self._epoch += 1
        if self._view.changed & _STORAGE:
            self._mark_storage()
        labels = {_EPOCH: str(self._epoch)}
        node = {
            "metadata": {"name": MARKER, "labels": labels},  # It has no topology label, so it is in no domain.
            "spec": {"unschedulable": True},
            "status": {"allocatable": {"pods": "1"}},
        }
        self._view.put(kinds.NODE, node)
        spec: Obj = {
            "schedulerName": PROBE_PROFILE,
            "nodeSelector": labels,
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "marker", "persistentVolumeClaim": {"claimName": f"{MARKER}-{self._storage_epoch}"}}],
        }
        if self._view.changed & _DEVICES:
            spec["resourceClaims"] = [{"name": "marker", "resourceClaimName": self._mark_devices()}]
        return {"metadata": {"name": "probe", "namespace": MARKER}, "spec": spec}

    def _mark_devices(self) -> str:
        """Returns the claim's name. The last probe's device stays allocated, so only the new one can serve it."""
        self._view.delete(kinds.RESOURCE_CLAIM, f"{MARKER}/{self._device_name}")
        self._view.delete(kinds.RESOURCE_SLICE, self._device_name)
        name = self._device_name = f"{MARKER}-{self._epoch}"
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": MARKER, "nodeName": MARKER, "pool": pool, "devices": [{"name": "marker"}]}
        self._view.put(kinds.RESOURCE_SLICE, {"metadata": {"name": name}, "spec": spec})
        request = {"name": "marker", "exactly": {"deviceClassName": MARKER, "allocationMode": "ExactCount", "count": 1}}
        meta = {"name": name, "uid": name, "namespace": MARKER}
        self._view.put(kinds.RESOURCE_CLAIM, {"metadata": meta, "spec": {"devices": {"requests": [request]}}})
        return name

    def _mark_storage(self) -> None:
        self._storage_epoch += 1
        old, new, following = (f"{MARKER}-{self._storage_epoch + step}" for step in (-1, 0, 1))
        self._view.delete(kinds.VOLUME, old)
        self._view.delete(kinds.CLAIM, f"{MARKER}/{old}")
        self._view.put(kinds.VOLUME, {"metadata": {"name": new}, "spec": {"csi": {"driver": new, "volumeHandle": new}}})
        meta = {"name": new, "namespace": MARKER, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        self._view.put(kinds.CLAIM, {"metadata": meta, "spec": {"volumeName": new}, "status": {"phase": "Bound"}})
        drivers = [{"name": new, "allocatable": {"count": 1}}, {"name": following, "allocatable": {"count": 0}}]
        self._view.put(kinds.CSI_NODE, {"metadata": {"name": MARKER}, "spec": {"drivers": drivers}})


def without_marker(message: str) -> str:
    """The scheduler's message as it would read had the marker node not been there."""
    message = re.sub(r"(?<=^0/)\d+|\d+(?= node\(s\) were unschedulable)", lambda count: str(int(count[0]) - 1), message)
    none = re.escape("0 node(s) were unschedulable")
    return re.sub(rf"\b{none}, |[,:] {none}(?!,)", "", message).strip()
