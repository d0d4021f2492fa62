"""Whether MCM runs, and which way of naming a machine for deletion its release understands."""

import re
from dataclasses import dataclass

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import DEPLOYMENT
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.snapshot import Snapshot
from autoscaler.providers.mcm.kinds import MCM

NAME = MCM.controller
_TAKES_NAMES = (0, 56, 0)
_TAKES_TIMES = (0, 61, 3)

Version = tuple[int, ...]


def parse_release(text: str) -> Version:
    if not (found := re.match(r"v?(\d+)\.(\d+)(?:\.(\d+))?", text)):
        raise InputError(f"{text!r} is not a release of MCM (such as v0.62.1)")
    return tuple(int(part or 0) for part in found.groups())


@dataclass(frozen=True)
class McmStatus:
    release: Version | None
    """None where there is no Deployment to ask, or its image has no version tag."""
    down: Reason | None

    @property
    def too_old(self) -> Reason | None:
        if self.release and self.release < _TAKES_NAMES:
            release = ".".join(map(str, self.release))
            return Reason(Code.CANNOT_TARGET, f"MCM v{release} cannot be told which machine to delete; v0.56.0 can")
        return None

    @property
    def takes_times(self) -> bool:
        """Whether it understands `name~time` in its list of machines to delete."""
        return bool(self.release and self.release >= _TAKES_TIMES)

    def entry(self, machine: str, stamp: str) -> str:
        """Older releases drop `name~time` and delete their oldest machine. All known ones take a bare name."""
        return f"{machine}~{stamp}" if self.takes_times else machine


def read_mcm_status(snapshot: Snapshot, namespace: str, version: str = "") -> McmStatus:
    """A `version` that is given overrides the image's tag."""
    deployment = snapshot.workloads[DEPLOYMENT].get(f"{namespace}/{NAME}")
    containers = deployment.pod_spec.get("containers", []) if deployment else []
    for container in containers:
        # The provider's sidecar has a longer name, and version numbers of its own.
        repository, _, tag = container.get("image", "").partition("@")[0].rpartition("/")[2].partition(":")
        if not version and NAME in (repository, container.get("name")) and re.match(r"v?\d+\.\d+", tag):
            version = tag
    down = deployment is not None and not deployment.available_replicas
    return McmStatus(
        release=parse_release(version) if version else None,
        down=Reason(Code.PROVIDER_DOWN, f"Deployment {namespace}/{NAME} has no available replica") if down else None,
    )
