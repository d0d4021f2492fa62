"""What only the stand-ins for MCM share."""

from typing import ClassVar

from autoscaler.kube.client import Client
from autoscaler.model import kinds
from autoscaler.model.kinds import Obj, get_path, labels_of
from autoscaler.providers.mcm.kinds import (
    GARDENER_STARTUP_TAINT,
    MACHINE,
    MACHINE_CLASS,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
)
from autoscaler.sandbox.mcm.terms import phase_of
from autoscaler.sandbox.stores import Store
from autoscaler.sandbox.world import Pace, World
from autoscaler.virtual.objects import is_deleting

NEWEST_MCM = "v0.62.1"
STARTUP_TAINT = {"key": GARDENER_STARTUP_TAINT, "effect": "NoSchedule"}
CLOUD_SAYS = "Cloud provider message - "


class McmWorld(World):
    startup_taint = STARTUP_TAINT
    kubelet_reserves: ClassVar = {"cpu": "80m", "memory": "1124Mi"}

    def __init__(self, target: Client, control: Client, namespace: str, timing: Pace, seed: int) -> None:
        self.classes = Store(control, MACHINE_CLASS, namespace)
        super().__init__(target, control, namespace, timing, seed, (MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE))
        self.deployments = Store(control, kinds.DEPLOYMENT, namespace)
        self.mcm_version = NEWEST_MCM
        self.races = self.early_deletions = 0
        """How often a MachineSet could have acted before its lower count, and how often it did."""
        self.between_writes: set[str] = set()
        """The pools whose MachineDeployment step is waiting for a MachineSet to act."""
        self.machine_added = False
        """Since the last check for overshoot."""
        self.next_freeze_check = 0.0

    def node_name_of(self, machine: Obj) -> str:
        return labels_of(machine).get("node", "")

    def hardware_of(self, machine_spec: Obj) -> Obj:
        machine_class = self.classes.get(get_path(machine_spec, "class", "name", default=""))
        return dict(get_path(machine_class, "nodeTemplate", default={}))

    def hardware_of_pool(self, pool: Obj) -> Obj:
        return self.hardware_of(get_path(pool, "spec", "template", "spec"))

    def phase_of(self, machine: Obj) -> str:
        return phase_of(machine)

    def is_running(self, machine: Obj) -> bool:
        return phase_of(machine) == "Running" and not is_deleting(machine)

    def refusal_of(self, machine: Obj) -> str:
        is_refused = phase_of(machine) == "CrashLoopBackOff"
        return machine["status"]["lastOperation"]["description"].removeprefix(CLOUD_SAYS) if is_refused else ""
