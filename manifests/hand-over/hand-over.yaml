# Gives shadowscale the exact hand-over where it runs in place of Gardener's cluster-autoscaler. Apply it to the shoot:
#
#   kubectl apply -f hand-over.yaml
#
# It grants `patch` on pods, to add a toleration. That verb could also change an image, so a policy refuses every other
# change. The policy needs Kubernetes 1.30. The manifests under ../base use this file for their own service account.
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
    # Each of these is a map before and after the change, with the keys in it that may differ.
    - name: parts
      expression: >-
        [
          dyn([dyn(oldObject.spec), dyn(object.spec), dyn(['tolerations'])]),
          dyn([dyn(oldObject.status), dyn(object.status), dyn(['nominatedNodeName'])]),
          dyn([dyn(oldObject.metadata), dyn(object.metadata),
               dyn(['annotations', 'generation', 'managedFields', 'resourceVersion'])]),
          dyn([dyn(oldObject.metadata.?annotations.orValue({})), dyn(object.metadata.?annotations.orValue({})),
               dyn(['shadowscale.dev/retried'])])
        ]
  validations:
    - reason: Forbidden
      message: shadowscale may change only a pod's tolerations, its nomination and the annotation shadowscale.dev/retried
      expression: >-
        variables.parts.all(part,
          part[0].all(key, key in part[2] || key in part[1]) &&
          part[1].all(key, key in part[2] || (key in part[0] && part[0][key] == part[1][key])))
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shadowscale-pods
  labels: {shadowscale.dev/access: write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shadowscale-pods}
subjects:
  - {kind: ServiceAccount, name: cluster-autoscaler, namespace: kube-system}
