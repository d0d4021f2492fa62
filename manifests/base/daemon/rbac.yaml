apiVersion: v1
kind: ServiceAccount
metadata:
  name: shadowscale
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-read-machines
  namespace: kube-system
  labels: {app.kubernetes.io/component: machines}
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machineclasses, machinedeployments, machinesets, machines]
    verbs: [get, list, watch]
  # To pause while MCM is down, and to read its release.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [machine-controller-manager]
    verbs: [get, list, watch]
  # For the pools' limits, when it only recommends.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [cluster-autoscaler]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shadowscale-read-machines
  namespace: kube-system
  labels: {app.kubernetes.io/component: machines}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shadowscale-read-machines}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-scale-machines
  namespace: kube-system
  labels: {app.kubernetes.io/component: machines, shadowscale.dev/access: write}
rules:
  # Replicas, and the marks that name a machine for deletion.
  - apiGroups: [machine.sapcloud.io]
    resources: [machinedeployments, machines]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shadowscale-scale-machines
  namespace: kube-system
  labels: {app.kubernetes.io/component: machines, shadowscale.dev/access: write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shadowscale-scale-machines}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
