# The provider for GCP tells of a refused machine only in an Event.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-read-events
  namespace: default
  labels: {app.kubernetes.io/component: machines}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shadowscale-read-events
  namespace: default
  labels: {app.kubernetes.io/component: machines}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shadowscale-read-events}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
