# Lets shadowscale hand pods over exactly, start their successors first, and read all that its plans depend on, where it
# runs in place of Gardener's cluster-autoscaler. Apply it to the shoot:
#
#   kubectl apply -f hand-over.yaml
#
# It grants `patch` on pods, to add a toleration or detach a pod from its ReplicaSet. That verb could also change an
# image, so a policy refuses every other change. It needs Kubernetes 1.30.
# The manifests under ../base use this file for their own account.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: shadowscale-pods
  labels: {shadowscale.dev/access: write}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status]
  matchConditions:
    - name: autoscaler
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:cluster-autoscaler'
  variables:
    - name: tolerations
      expression: "[oldObject, object].map(pod, pod.spec.?tolerations.orValue([]))"
    # The label, and the annotation that records it, before and after the change.
    - name: hashes
      expression: >-
        [oldObject, object].map(pod, [
          pod.metadata.?labels[?'pod-template-hash'].orValue(''),
          pod.metadata.?annotations[?'shadowscale.dev/detached'].orValue('')])
    - name: owners
      expression: "[oldObject, object].map(pod, pod.metadata.?ownerReferences.orValue([]))"
    # Each of these is a map before and after the change, with the keys in it that may differ.
    - name: parts
      expression: >-
        [
          dyn([dyn(oldObject.spec), dyn(object.spec), dyn(['tolerations'])]),
          dyn([dyn(oldObject.status), dyn(object.status), dyn(['nominatedNodeName'])]),
          dyn([dyn(oldObject.metadata), dyn(object.metadata),
               dyn(['annotations', 'labels', 'generation', 'managedFields', 'ownerReferences', 'resourceVersion'])]),
          dyn([dyn(oldObject.metadata.?labels.orValue({})), dyn(object.metadata.?labels.orValue({})),
               dyn(['pod-template-hash'])]),
          dyn([dyn(oldObject.metadata.?annotations.orValue({})), dyn(object.metadata.?annotations.orValue({})),
               dyn(['shadowscale.dev/retried', 'shadowscale.dev/detached'])])
        ]
  validations:
    - reason: Forbidden
      message: shadowscale may change only a pod's tolerations, its nomination, two annotations and what detaches it
      expression: >-
        variables.parts.all(part,
          part[0].all(key, key in part[2] || key in part[1]) &&
          part[1].all(key, key in part[2] || (key in part[0] && part[0][key] == part[1][key])))
    - reason: Forbidden
      message: shadowscale may only move pod-template-hash into the annotation shadowscale.dev/detached, and back
      expression: >-
        variables.hashes[0] == variables.hashes[1] ||
        ('' in variables.hashes[0] && variables.hashes[0] == [variables.hashes[1][1], variables.hashes[1][0]])
    - reason: Forbidden
      message: shadowscale may only set controller to false in the ReplicaSet's owner reference, as it detaches the pod
      expression: >-
        variables.owners[0] == variables.owners[1] || (
          variables.hashes[0][0] != '' && variables.hashes[1][0] == '' &&
          size(variables.owners[0]) == size(variables.owners[1]) &&
          variables.owners[0].all(old, old in variables.owners[1] || (
            old.kind == 'ReplicaSet' && old.?controller.orValue(false) && variables.owners[1].exists(new,
              !new.?controller.orValue(true) &&
              [new.apiVersion, new.kind, new.name, new.uid] == [old.apiVersion, old.kind, old.name, old.uid] &&
              new.?blockOwnerDeletion == old.?blockOwnerDeletion))))
    - reason: Forbidden
      message: shadowscale may only add tolerations of its own held taint
      expression: >-
        variables.tolerations[0].all(old, old in variables.tolerations[1]) &&
        variables.tolerations[1].all(new, new in variables.tolerations[0] || (
          new.?key.orValue('') == 'status-taint.cluster-autoscaler.kubernetes.io/shadowscale-held' &&
          new.?effect.orValue('') == 'NoSchedule'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: shadowscale-pods
  labels: {shadowscale.dev/access: write}
spec:
  policyName: shadowscale-pods
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shadowscale-pods
  labels: {shadowscale.dev/access: write}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # How many pods a Deployment can spare, and whether a successor may run beside its pod.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  # What Gardener's role lacks of ../base/access. A kind that may not be read counts as empty.
  - apiGroups: [""]
    resources: [limitranges, podtemplates]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [shadowscale.dev]
    resources: [reservations]
    verbs: [get, list, watch]
  - apiGroups: [shadowscale.dev]
    resources: [reservations/status]
    verbs: [patch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [reservations]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers, provisioningrequests]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status, provisioningrequests/status]
    verbs: [update]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shadowscale-pods
  labels: {shadowscale.dev/access: write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shadowscale-pods}
subjects:
  - {kind: ServiceAccount, name: cluster-autoscaler, namespace: kube-system}
