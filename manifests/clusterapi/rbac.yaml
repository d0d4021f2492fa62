# For the namespace of the Cluster, in the management cluster. Replace `aws` with your infrastructure provider.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-read-machines
  namespace: default
  labels: {app.kubernetes.io/component: machines}
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinepools, machines, machinesets]
    verbs: [get, list, watch]
  # For the pools' types and capacities, and for the cloud's words on a machine that it refuses.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachinetemplates, awsmachines]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shadowscale-read-machines
  namespace: default
  labels: {app.kubernetes.io/component: machines}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shadowscale-read-machines}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shadowscale-scale-machines
  namespace: default
  labels: {app.kubernetes.io/component: machines, shadowscale.dev/access: write}
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets]
    verbs: [patch]
  # Only a deletion takes exactly the chosen machine. Without it, pools only grow.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shadowscale-scale-machines
  namespace: default
  labels: {app.kubernetes.io/component: machines, shadowscale.dev/access: write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shadowscale-scale-machines}
subjects:
  - {kind: ServiceAccount, name: shadowscale, namespace: kube-system}
