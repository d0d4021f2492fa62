"""Which fields of each kind we keep, and their types. `schemas` applies them."""

from functools import cache
from typing import Annotated, Any, TypedDict, cast

import msgspec

from autoscaler.model import kinds
from autoscaler.model.kinds import Kind


def _of(**fields: Any) -> Any:
    return cast(Any, TypedDict)("Fields", fields, total=False)


def _list(**fields: Any) -> Any:
    return cast(Any, list)[_of(**fields)]


_INT32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
_INT64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_TEXTS = dict[str, str]
_QUANTITY = str | int | float
_QUANTITIES = dict[str, _QUANTITY]
_RESOURCES = _of(requests=_QUANTITIES, limits=_QUANTITIES)
_REQUIREMENTS = _list(key=str, operator=str, values=list[str])
_SELECTOR = _of(matchLabels=_TEXTS, matchExpressions=_REQUIREMENTS)
_NODE_TERM = {"matchExpressions": _REQUIREMENTS, "matchFields": _REQUIREMENTS}
_NODE_SELECTOR = _of(nodeSelectorTerms=_list(**_NODE_TERM))
_POD_TERM = {
    "labelSelector": _SELECTOR,
    "namespaceSelector": _SELECTOR,
    "namespaces": list[str],
    "topologyKey": str,
    "matchLabelKeys": list[str],
    "mismatchLabelKeys": list[str],
}
_POD_AFFINITY = _of(
    requiredDuringSchedulingIgnoredDuringExecution=_list(**_POD_TERM),
    preferredDuringSchedulingIgnoredDuringExecution=_list(weight=_INT32, podAffinityTerm=_of(**_POD_TERM)),
)
_TOLERATIONS = _list(key=str, operator=str, value=str, effect=str, tolerationSeconds=_INT64)
_CONDITIONS = _list(type=str, status=str, reason=str, message=str, lastTransitionTime=str)
_CONTAINERS = _list(
    name=str,
    image=str,
    restartPolicy=str,
    restartPolicyRules=_list(action=str),
    resources=_of(requests=_QUANTITIES, limits=_QUANTITIES, claims=_list(name=str, request=str)),
    ports=_list(containerPort=_INT32, hostPort=_INT32, hostIP=str, protocol=str),
)
_META = _of(
    name=str,
    namespace=str,
    uid=str,
    resourceVersion=str,
    generation=_INT64,
    creationTimestamp=str,
    deletionTimestamp=str,
    labels=_TEXTS,
    annotations=_TEXTS,
    ownerReferences=_list(apiVersion=str, kind=str, name=str, uid=str, controller=bool),
)
_CLAIM_SPEC = _of(
    accessModes=list[str],
    resources=_RESOURCES,
    selector=_SELECTOR,
    storageClassName=str,
    volumeMode=str,
    volumeName=str,
    volumeAttributesClassName=str,
)
_DISKS = {
    "awsElasticBlockStore": _of(volumeID=str, readOnly=bool),
    "azureDisk": _of(diskName=str, diskURI=str),
    "cinder": _of(volumeID=str),
    "csi": _of(driver=str, volumeHandle=str),
    "fc": _of(targetWWNs=list[str], wwids=list[str], lun=_INT32, readOnly=bool),
    "flexVolume": _of(driver=str, readOnly=bool),
    "gcePersistentDisk": _of(pdName=str, readOnly=bool),
    "hostPath": _of(path=str),
    "iscsi": _of(iqn=str, lun=_INT32, targetPortal=str, readOnly=bool),
    "portworxVolume": _of(volumeID=str),
    "rbd": _of(monitors=list[str], image=str, pool=str, readOnly=bool),
    "vsphereVolume": _of(volumePath=str),
}
_POD_SPEC = _of(
    affinity=_of(
        nodeAffinity=_of(
            requiredDuringSchedulingIgnoredDuringExecution=_NODE_SELECTOR,
            preferredDuringSchedulingIgnoredDuringExecution=_list(weight=_INT32, preference=_of(**_NODE_TERM)),
        ),
        podAffinity=_POD_AFFINITY,
        podAntiAffinity=_POD_AFFINITY,
    ),
    containers=_CONTAINERS,
    initContainers=_CONTAINERS,
    hostNetwork=bool,
    hostUsers=bool,
    nodeName=str,
    nodeSelector=_TEXTS,
    overhead=_QUANTITIES,
    preemptionPolicy=str,
    priority=_INT32,
    priorityClassName=str,
    resourceClaims=_list(name=str, resourceClaimName=str, resourceClaimTemplateName=str),
    resources=_RESOURCES,
    runtimeClassName=str,
    schedulerName=str,
    schedulingGates=_list(name=str),
    terminationGracePeriodSeconds=_INT64,
    tolerations=_TOLERATIONS,
    topologySpreadConstraints=_list(
        maxSkew=_INT32,
        minDomains=_INT32,
        topologyKey=str,
        whenUnsatisfiable=str,
        labelSelector=_SELECTOR,
        matchLabelKeys=list[str],
        nodeAffinityPolicy=str,
        nodeTaintsPolicy=str,
    ),
    volumes=_list(
        name=str,
        emptyDir=_of(medium=str),
        ephemeral=_of(volumeClaimTemplate=_of(spec=_CLAIM_SPEC)),
        persistentVolumeClaim=_of(claimName=str, readOnly=bool),
        **_DISKS,
    ),
)
TEMPLATE = _of(metadata=_META, spec=_POD_SPEC)
_WORKLOAD = {"replicas": _INT32, "minReadySeconds": _INT32, "selector": _SELECTOR, "template": TEMPLATE}
_GRANTED = {"resources": _of(requests=_QUANTITIES), "allocatedResources": _QUANTITIES}

_BODIES: dict[Kind, dict[str, Any]] = {
    kinds.POD: {
        "spec": _POD_SPEC,
        "status": _of(
            phase=str,
            startTime=str,
            nominatedNodeName=str,
            conditions=_CONDITIONS,
            containerStatuses=_list(name=str, **_GRANTED),
            initContainerStatuses=_list(name=str, **_GRANTED),
            resourceClaimStatuses=_list(name=str, resourceClaimName=str),
            **_GRANTED,
        ),
    },
    kinds.NODE: {
        "spec": _of(providerID=str, unschedulable=bool, taints=_list(key=str, value=str, effect=str)),
        "status": _of(
            capacity=_QUANTITIES,
            allocatable=_QUANTITIES,
            conditions=_CONDITIONS,
            declaredFeatures=list[str],
            nodeInfo=_of(kubeletVersion=str),
        ),
    },
    kinds.NAMESPACE: {},
    kinds.CUSTOM_CONTROLLER: {},
    kinds.AUTOSCALER_FLAGS: {"spec": _of(nodes=list[str])},
    kinds.SERVICE: {"spec": _of(selector=_TEXTS)},
    kinds.CONFIG_MAP: {"data": _of(priorities=str)},
    kinds.SETTINGS_MAP: {"data": dict[str, Any], "binaryData": _TEXTS},  # One bad value must not hide the others.
    kinds.LIMIT_RANGE: {
        "spec": _of(
            limits=_list(type=str, default=_QUANTITIES, defaultRequest=_QUANTITIES, max=_QUANTITIES, min=_QUANTITIES)
        )
    },
    kinds.REPLICATION_CONTROLLER: {"spec": _of(replicas=_INT32, selector=_TEXTS, template=TEMPLATE)},
    kinds.REPLICA_SET: {"spec": _of(**_WORKLOAD)},
    kinds.DEPLOYMENT: {
        "spec": _of(**_WORKLOAD, paused=bool, strategy=_of(type=str, rollingUpdate=_of(maxUnavailable=int | str))),
        "status": _of(replicas=_INT32, availableReplicas=int),
    },
    kinds.DAEMON_SET: {
        "spec": _of(selector=_SELECTOR, template=TEMPLATE),
        "status": _of(
            observedGeneration=_INT64,
            desiredNumberScheduled=_INT32,
            currentNumberScheduled=_INT32,
            updatedNumberScheduled=_INT32,
        ),
    },
    kinds.STATEFUL_SET: {
        "spec": _of(
            **_WORKLOAD,
            ordinals=_of(start=_INT32),
            updateStrategy=_of(type=str, rollingUpdate=_of(partition=_INT32)),
            volumeClaimTemplates=_list(metadata=_META, spec=_CLAIM_SPEC),
        ),
        "status": _of(observedGeneration=_INT64, currentRevision=str, updateRevision=str),
    },
    kinds.CONTROLLER_REVISION: {"data": _of(spec=_of(template=TEMPLATE))},
    kinds.RESOURCE_CLAIM_TEMPLATE: {"spec": _of(spec=dict[str, Any])},
    kinds.POD_TEMPLATE: {"template": TEMPLATE},
    kinds.PROVISIONING_REQUEST: {
        "spec": dict[str, Any],
        "status": _of(conditions=_CONDITIONS),
    },
    kinds.JOB: {
        "spec": _of(
            parallelism=_INT32,
            completions=_INT32,
            completionMode=str,
            manualSelector=bool,
            suspend=bool,
            template=TEMPLATE,
            backoffLimit=_INT32,
            backoffLimitPerIndex=_INT32,
            podFailurePolicy=_of(
                rules=_list(
                    action=str,
                    onExitCodes=_of(operator=str, values=list[_INT32]),
                    onPodConditions=_list(type=str, status=str),
                )
            ),
        ),
        "status": _of(startTime=str, conditions=_CONDITIONS, failed=_INT32),
    },
    kinds.BUDGET: {
        "spec": _of(
            selector=_SELECTOR, unhealthyPodEvictionPolicy=str, minAvailable=int | str, maxUnavailable=int | str
        ),
        "status": _of(observedGeneration=int, disruptionsAllowed=int, currentHealthy=int, desiredHealthy=int),
    },
    kinds.QUOTA: {"status": _of(hard=_QUANTITIES, used=_QUANTITIES)},
    kinds.PRIORITY_CLASS: {"value": _INT32, "globalDefault": bool, "preemptionPolicy": str},
    kinds.RUNTIME_CLASS: {
        "overhead": _of(podFixed=_QUANTITIES),
        "scheduling": _of(nodeSelector=_TEXTS, tolerations=_TOLERATIONS),
    },
    kinds.CLAIM: {"spec": _CLAIM_SPEC, "status": _of(phase=str)},
    kinds.VOLUME: {
        "spec": _of(
            accessModes=list[str],
            capacity=_QUANTITIES,
            claimRef=_of(namespace=str, name=str, uid=str),
            local=_of(path=str),
            nodeAffinity=_of(required=_NODE_SELECTOR),
            storageClassName=str,
            volumeAttributesClassName=str,
            volumeMode=str,
            **_DISKS,
        ),
        "status": _of(phase=str),
    },
    kinds.STORAGE_CLASS: {
        "provisioner": str,
        "volumeBindingMode": str,
        "allowedTopologies": _list(matchLabelExpressions=_list(key=str, values=list[str])),
    },
    kinds.CSI_NODE: {
        "spec": _of(drivers=_list(name=str, nodeID=str, topologyKeys=list[str], allocatable=_of(count=_INT32)))
    },
    kinds.CSI_DRIVER: {"spec": _of(attachRequired=bool, storageCapacity=bool)},
    kinds.STORAGE_CAPACITY: {
        "storageClassName": str,
        "nodeTopology": _SELECTOR,
        "capacity": _QUANTITY,
        "maximumVolumeSize": _QUANTITY,
    },
    kinds.ATTACHMENT: {"spec": _of(attacher=str, nodeName=str, source=_of(persistentVolumeName=str))},
}
# Custom and fast-moving kinds keep their whole body; the code that reads them says what is wrong with it.
_OPEN_BODY = {"spec": dict[str, Any], "status": dict[str, Any]}
TYPES = {kind: _of(metadata=_META, **body) for kind, body in _BODIES.items()}


@cache
def type_of(kind: Kind) -> Any:
    return TYPES.get(kind) or _of(metadata=_META, **(kind.kept_fields or _OPEN_BODY))
