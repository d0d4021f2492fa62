# What only a leader does. It can neither create, bind nor delete a pod, nor delete a node.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shadowscale-write
  labels: {shadowscale.dev/access: write}
rules:
  # The drain taint and the held taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # Nominations and retries. Tolerations are granted in ../../hand-over.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [shadowscale.dev]
    resources: [reservations]
    verbs: [get]
  - apiGroups: [shadowscale.dev]
    resources: [reservations/status]
    verbs: [patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers, provisioningrequests]
    verbs: [get]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status, provisioningrequests/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shadowscale-write
  labels: {shadowscale.dev/access: write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shadowscale-write}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-write
  namespace: kube-system
  labels: {shadowscale.dev/access: write}
rules:
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shadowscale-write
  namespace: kube-system
  labels: {shadowscale.dev/access: write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shadowscale-write}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
