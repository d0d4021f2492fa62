"""Seeded workloads that use every field which a controller or the API server acts on."""

from autoscaler.model import kinds
from autoscaler.model.kinds import HOST, ZONE
from autoscaler.sandbox.builders import make

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NAMESPACES = ("default", "sized", "capped")
DISK = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_LABEL_KEYS = (
    *("team", "absent", "pod-template-hash", "controller-revision-hash", "apps.kubernetes.io/pod-index"),
    *("batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index"),
)


def surroundings():
    sized = {"type": "Container", "default": {"cpu": "1", "memory": "1Gi"}, "defaultRequest": {"cpu": "250m"}}
    capped = {"type": "Container", "max": {"cpu": "1500m"}, "min": {"memory": "100Mi"}}
    sandboxed = {"nodeSelector": {"runtime": "vm"}, "tolerations": [{"key": "vm", "operator": "Exists"}]}
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    cards = {"devices": {"requests": [{"name": "card", "exactly": {"deviceClassName": "card", "count": 2}}]}}
    return [
        *(make(kinds.NAMESPACE, name) for name in NAMESPACES[1:]),
        make(kinds.LIMIT_RANGE, "sizes", "sized", spec={"limits": [sized]}),
        make(kinds.LIMIT_RANGE, "sizes", "capped", spec={"limits": [capped]}),
        make(kinds.PRIORITY_CLASS, "usual", value=5, globalDefault=True),
        make(kinds.PRIORITY_CLASS, "patient", value=100, preemptionPolicy="Never"),
        make(kinds.RUNTIME_CLASS, "vm", handler="vm", overhead={"podFixed": {"cpu": "120m"}}, scheduling=sandboxed),
        make(kinds.STORAGE_CLASS, "late", meta=default, provisioner="x.test", volumeBindingMode="WaitForFirstConsumer"),
        *(make(kinds.RESOURCE_CLAIM_TEMPLATE, "cards", name, spec={"spec": cards}) for name in NAMESPACES),
    ]


def _some(rng, chance, **fields):
    return {name: value for name, value in fields.items() if rng.random() < chance}


def _container(rng, name, **more):
    requests = _some(rng, 0.5, cpu=rng.choice(["100m", "0.5", "1", "1200m"]), memory=rng.choice(["64Mi", "0.5Gi"]))
    limits = _some(rng, 0.3, cpu=rng.choice(["1200m", "2"]), memory="2Gi")
    return {"name": name, "image": "example.invalid/app", "resources": {"requests": requests, "limits": limits}, **more}


def _affinity(rng, app):
    def term():
        same, other = rng.sample(_LABEL_KEYS, 2)
        keys = _some(rng, 0.7, matchLabelKeys=[same], mismatchLabelKeys=[other])
        return {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}, **keys}

    rules = {REQUIRED: [term()], PREFERRED: [{"weight": 5, "podAffinityTerm": term()}]}
    return {rng.choice(["podAffinity", "podAntiAffinity"]): rules}


def template(rng, app):
    """No scheduler takes its pods, so they stay as they were made."""
    spread = {"maxSkew": rng.randint(1, 2), "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread |= {"labelSelector": {"matchLabels": {"app": app}}, "matchLabelKeys": [rng.choice(_LABEL_KEYS)]}
    tolerations = [
        {"key": "batch", "operator": "Exists"},
        {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 9},
        {"operator": "Exists"},
    ]
    main = _container(rng, "main", **_some(rng, 0.4, ports=[{"containerPort": 8080}]))
    spec = _some(
        rng,
        0.35,
        initContainers=[_container(rng, "first", **_some(rng, 0.5, restartPolicy="Always"))],
        affinity=_affinity(rng, app),
        topologySpreadConstraints=[spread],
        tolerations=[rng.choice(tolerations)],
        nodeSelector={rng.choice(["disk", "tier"]): "x"},
        priorityClassName=rng.choice(["patient"] * 5 + ["missing"]),
        runtimeClassName=rng.choice(["vm"] * 5 + ["missing"]),
        hostNetwork=True,
        resourceClaims=[{"name": "card", "resourceClaimTemplateName": "cards"}],
        volumes=[{"name": rng.choice(["data", "scratch"]), "ephemeral": {"volumeClaimTemplate": {"spec": DISK}}}],
    )
    labels = {"app": app, "team": rng.choice(["red", "blue"])}
    return {"metadata": {"labels": labels}, "spec": spec | {"containers": [main], "schedulerName": "nobody"}}


def workload(rng, kind, name, namespace, pod, **more):
    spec = {"template": pod, "selector": {"matchLabels": {"app": name}}, "replicas": 2}
    if kind is kinds.STATEFUL_SET:
        claims = [{"metadata": {"name": "data"}, "spec": DISK}]
        spec |= {
            "podManagementPolicy": "Parallel",
            **_some(rng, 0.5, volumeClaimTemplates=claims, ordinals={"start": 3}),
        }
    elif kind is kinds.JOB:
        once = pod | {"spec": pod["spec"] | {"restartPolicy": "Never"}}
        spec = {"template": once, "parallelism": 3, "completions": 2, **_some(rng, 0.5, completionMode="Indexed")}
    elif kind is kinds.DAEMON_SET:
        del spec["replicas"]
    return make(kind, name, namespace, spec=spec | more)
