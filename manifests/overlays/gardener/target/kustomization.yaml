# Apply to the shoot. Gardener creates the service account there, for the Secret in ../control.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../base/access
# Only recommend. To let shadowscale scale the shoot, delete the next line in both halves; see docs/install.md first.
components: [../../../components/recommend-only]
