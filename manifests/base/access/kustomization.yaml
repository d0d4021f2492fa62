# What the target cluster, which has the nodes and pods, must hold.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - read.yaml
  - write.yaml
  - ../../crd
  - ../../hand-over  # Leave it out on Kubernetes 1.29, which lacks the admission policy.
