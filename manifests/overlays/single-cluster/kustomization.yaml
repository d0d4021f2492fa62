# One cluster holds the nodes, machine-controller-manager and shadowscale.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/daemon
  - ../../base/access
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env
        value:
          - name: MACHINES
            value: default  # The namespace of the MachineDeployments. Set it here alone.
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --namespace=$(MACHINES)
replacements:
  - source:
      kind: Deployment
      fieldPath: spec.template.spec.containers.0.env.[name=MACHINES].value
    targets:
      - select: {labelSelector: app.kubernetes.io/component=machines}
        fieldPaths: [metadata.namespace]
