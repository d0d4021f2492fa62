"""The Machine's part of an in-place update: drains a selected node, and waits for its agent's result."""

from autoscaler.model.kinds import Obj, condition_of, labels_of
from autoscaler.sandbox.mcm.deletion import set_node_condition
from autoscaler.sandbox.mcm.phases import report, timeout
from autoscaler.sandbox.mcm.terms import CANDIDATE, SELECTED, UPDATE_RESULT, phase_of
from autoscaler.sandbox.mcm.world import McmWorld
from autoscaler.sandbox.pods import drain

UNCHECKED_PHASES = ("InPlaceUpdating", "InPlaceUpdateFailed")
"""In these, the node's health does not count."""


async def follow_update(world: McmWorld, machine: Obj) -> float | None:
    node = world.node_of(machine)
    if not node or CANDIDATE not in labels_of(node):
        return None
    stage, result = condition_of(node, "InPlaceUpdate").get("reason"), labels_of(node).get(UPDATE_RESULT)
    if not stage or (stage == "UpdateSuccessful" and not result):
        world.forget(machine, "selected")
        world.forget(machine, "updating")
        await _enter(world, node, "CandidateForUpdate")
    elif stage == "CandidateForUpdate" and SELECTED in labels_of(node):
        await _enter(world, node, "SelectedForUpdate")
    elif stage == "SelectedForUpdate":
        if await drain(world, node, force=not world.left(machine, "selected", timeout(machine, "drainTimeout"))):
            return 0.5
        await report(world, machine, "InPlaceUpdating", "InPlaceUpdate/Processing", "Updating the machine in place")
        await _enter(world, world.node_of(machine) or node, "DrainSuccessful")
    elif stage == "DrainSuccessful":
        await _enter(world, node, "ReadyForUpdate")
    elif phase_of(machine) in UNCHECKED_PHASES:
        return await _await_result(world, machine, node)
    return None


async def _await_result(world: McmWorld, machine: Obj, node: Obj) -> float | None:
    result = labels_of(node).get(UPDATE_RESULT)
    if result == "successful":
        await _enter(world, node, "UpdateSuccessful")
        await report(world, machine, "InPlaceUpdateSuccessful", "InPlaceUpdate/Successful", "The update is done")
    elif result == "failed":
        await _enter(world, node, "UpdateFailed")
        await report(world, machine, "InPlaceUpdateFailed", "InPlaceUpdate/Failed", "The update failed")
    elif left := world.left(machine, "updating", timeout(machine, "inPlaceUpdateTimeout")):
        return left
    else:
        await report(world, machine, "InPlaceUpdateFailed", "InPlaceUpdate/Failed", "The update took too long")
    return None


async def _enter(world: McmWorld, node: Obj, stage: str) -> None:
    await set_node_condition(world, node, "InPlaceUpdate", "True", stage)
