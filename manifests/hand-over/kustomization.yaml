# The same grant and policy, for the service account of the manifests under ../base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - hand-over.yaml
patches:
  - target: {kind: ValidatingAdmissionPolicy}
    patch: |
      - op: replace
        path: /spec/matchConditions/0/expression
        value: request.userInfo.username == 'system:serviceaccount:kube-system:shadowscale'
  - target: {kind: ClusterRoleBinding}
    patch: |
      - {op: replace, path: /subjects/0/name, value: shadowscale}
