# One replica that publishes plans, with no right to write anything.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /spec/replicas, value: 1}
      - {op: add, path: /spec/template/spec/containers/0/args/1, value: --recommend-only}
  - target: {labelSelector: shadowscale.dev/access=write}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
