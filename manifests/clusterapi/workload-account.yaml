# For the workload cluster, when the daemon runs in the management cluster. Its kubeconfig holds this token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shadowscale
  namespace: kube-system
---
apiVersion: v1
kind: Secret
metadata:
  name: shadowscale-token
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: shadowscale}
type: kubernetes.io/service-account-token
