"""The annotations that a MachineSet gets from its MachineDeployment, and the history that each change lengthens."""

from autoscaler.model.kinds import Obj, annotations_of
from autoscaler.sandbox.mcm import terms
from autoscaler.sandbox.mcm.terms import REVISION, REVISION_HISTORY

_NOT_COPIED = (
    *(terms.TRIGGER, terms.UNFREEZE, terms.ROLLOUT_TAINT["key"]),
    *(REVISION, REVISION_HISTORY, terms.DESIRED, terms.MAX_REPLICAS),
    "kubectl.kubernetes.io/last-applied-configuration",
)


def first_annotations(pool: Obj, older_sets: list[Obj]) -> dict[str, str]:
    return _copied(pool, {}) | {REVISION: str(_next_revision(older_sets))}


def changed_annotations(pool: Obj, machine_set: Obj, older_sets: list[Obj]) -> dict[str, str]:
    """MCM takes every change for a rollback, and notes the set's revision in a history that nothing trims."""
    present = annotations_of(machine_set)
    changes = _copied(pool, present)
    if int(present[REVISION]) < _next_revision(older_sets):
        changes[REVISION] = str(_next_revision(older_sets))
    entries = [present[REVISION]] if changes else []

    wanted, have = pool["spec"]["template"]["spec"], machine_set["spec"]["template"]["spec"]
    for fields in (("nodeTemplate",), terms.TIMEOUT_FIELDS):
        if any(wanted.get(field) != have.get(field) for field in fields):
            entries.append(changes.get(REVISION, present[REVISION]))
    if entries:
        changes[REVISION_HISTORY] = ",".join(filter(None, [present.get(REVISION_HISTORY), *entries]))
    return changes


def _copied(pool: Obj, present: dict[str, str]) -> dict[str, str]:
    """An annotation that the pool has lost stays on the set, and is no change."""
    notes = annotations_of(pool).items()
    return {key: value for key, value in notes if key not in _NOT_COPIED and present.get(key, "") != value}


def _next_revision(sets: list[Obj]) -> int:
    return 1 + max((int(annotations_of(machine_set)[REVISION]) for machine_set in sets), default=0)
