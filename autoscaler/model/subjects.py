"""What can be explained."""

from enum import StrEnum


class Subject(StrEnum):
    POD = "pod"
    WORKLOAD = "workload"
    NODE = "node"
