# Only for pools on demand. It lets the daemon make machines of any type with the cloud credentials of that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-clone-pools
  namespace: default
  labels: {app.kubernetes.io/component: machines, shadowscale.dev/access: write}
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [create, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachinetemplates]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shadowscale-clone-pools
  namespace: default
  labels: {app.kubernetes.io/component: machines, shadowscale.dev/access: write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shadowscale-clone-pools}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
