# Gardener's resource manager keeps a token of the shoot's service account in this Secret.
apiVersion: v1
kind: Secret
metadata:
  name: shoot-access-shadowscale
  labels:
    resources.gardener.cloud/purpose: token-requestor
    resources.gardener.cloud/class: shoot
  annotations:
    serviceaccount.resources.gardener.cloud/name: shadowscale
    serviceaccount.resources.gardener.cloud/namespace: kube-system
