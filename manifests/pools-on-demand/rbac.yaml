# Only for pools on demand. It lets the daemon make machines of any type with the cloud credentials in that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-clone-pools
  namespace: default  # That of the MachineDeployments, here and below.
  labels: {app.kubernetes.io/component: machines, shadowscale.dev/access: write}
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machinedeployments]
    verbs: [create, delete]
  - apiGroups: [machine.sapcloud.io]
    resources: [machineclasses]
    verbs: [create, update, delete]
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
