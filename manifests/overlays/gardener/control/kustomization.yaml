# Apply to the seed. Set the namespace here, and the name of the generic kubeconfig in deployment.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shoot--project--name
resources:
  - ../../../base/daemon
  - shoot-access.yaml
# Only recommend. To let shadowscale scale the shoot, delete the next line in both halves; see docs/install.md first.
components: [../../../components/recommend-only]
patches:
  - path: deployment.yaml
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --target-kubeconfig=/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig/kubeconfig
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --control-kubeconfig=inClusterConfig
