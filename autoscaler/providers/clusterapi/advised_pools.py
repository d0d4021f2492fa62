"""Advised pools as MachineDeployments and their templates, from which a plan reads the very same pools again."""

from collections.abc import Iterable, Sequence

from autoscaler.model.errors import InputError
from autoscaler.model.kinds import PREFIX, Obj, annotations_of, get_path
from autoscaler.model.pools import Pool
from autoscaler.model.quantities import format_resources
from autoscaler.model.words import some
from autoscaler.providers.annotations import CAPACITY, LABELS, as_pairs, price_and_reservation, rules_of
from autoscaler.providers.clones import head
from autoscaler.providers.clusterapi import clones
from autoscaler.providers.clusterapi.annotations import FROM_ZERO, MAX_SIZE, MIN_SIZE, TIMER_KEYS, is_setting
from autoscaler.providers.clusterapi.kinds import MACHINE_DEPLOYMENT, MACHINE_SET
from autoscaler.providers.clusterapi.objects import cluster_name_of
from autoscaler.providers.clusterapi.pools import type_of
from autoscaler.providers.manifests import as_manifest, as_yaml
from autoscaler.providers.retyping import Retyped


def pools_as_yaml(advised: Sequence[Retyped], whole: Iterable[Obj], cluster: str) -> tuple[str, list[str]]:
    """With its warnings. `whole` are the objects as they were read, with the fields that a snapshot leaves out."""
    known = {(obj["kind"], obj["metadata"]["name"]): obj for obj in whole}
    objects: list[Obj] = []
    incomplete = []
    for each in advised:
        source = known.get((each.source.kind, each.source.name))
        try:
            *templates, pool = _objects_of(each, source, known)
        except InputError:
            incomplete.append(each.pool.name)
            namespace = get_path(source, "metadata", "namespace", default="default")
            templates, pool = [], head(MACHINE_DEPLOYMENT, each.pool.name, namespace)
            pool["spec"] = {"clusterName": cluster, "replicas": 0}
        settings = {key: text for key, text in annotations_of(pool).items() if key != PREFIX + "types"}
        pool["metadata"]["annotations"] = settings | _annotations(each.pool)
        objects += [*templates, pool]
    if not incomplete:
        return as_yaml(*objects), []
    cause = "that is enough for plan and replay, but do not apply it to a cluster"
    warning = f"pool {some(incomplete)} has no template, since its source cannot be copied; {cause}"
    return f"# Some pools have no template: {cause}.\n{as_yaml(*objects)}", [warning]


def _objects_of(advised: Retyped, source: Obj | None, known: dict[tuple[str, str], Obj]) -> list[Obj]:
    """The pool comes last. Raises InputError if too little is known of its source."""
    reference = get_path(source, "spec", "template", "spec", "infrastructureRef", default={})
    template, name = known.get((reference.get("kind"), reference.get("name"))), advised.pool.name
    if source and not advised.machine_type:  # It keeps its replicas, so that applying it removes no machine.
        kept = as_manifest(source)
        kept["metadata"]["annotations"] = {key: text for key, text in annotations_of(source).items() if is_setting(key)}
        return [kept]
    if not (source and template and advised.machine_type) or source["kind"] == MACHINE_SET.name:
        raise InputError("its source is not at hand")
    made = clones.template_for(template, advised.machine_type, name, cluster_name_of(source))
    return [made, clones.deployment_for(source, type_of(template), advised.machine_type, name, name)]


def _annotations(pool: Pool) -> dict[str, str]:
    taints = (f"{t['key']}{'=' + t['value'] if t.get('value') else ''}:{t['effect']}" for t in pool.taints)
    stated = {
        CAPACITY: as_pairs(format_resources(pool.capacity)),
        LABELS: as_pairs({key: value for key, value in pool.labels.items() if "beta.kubernetes.io" not in key}),
        FROM_ZERO + "taints": ",".join(taints),
        PREFIX + "priority": str(pool.priority or ""),  # It may have come from a ConfigMap that names today's pools.
    }
    # Both spellings, since the source may have had either.
    sizes = dict.fromkeys((MIN_SIZE, PREFIX + "min-size"), str(pool.min_size))
    sizes |= dict.fromkeys((MAX_SIZE, PREFIX + "max-size"), str(pool.max_size))
    return (
        {key: text for key, text in stated.items() if text}
        | sizes
        | price_and_reservation(pool)
        | rules_of(pool, TIMER_KEYS)
    )
