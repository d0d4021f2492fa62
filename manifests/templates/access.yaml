{{- /* What the cluster with the nodes and pods must hold. */}}
{{- if include "shadowscale.isInTarget" . }}
  {{- if eq .Values.setup "workload" }}
    {{- include "shadowscale.objects" (dict "root" $ "text" (.Files.Get "clusterapi/workload-account.yaml")) }}
  {{- end }}
  {{- range $file := list "base/access/read.yaml" "base/access/write.yaml" }}
    {{- include "shadowscale.objects" (dict "root" $ "text" ($.Files.Get $file)) }}
  {{- end }}

  {{- if and .Values.exactHandOver (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
    {{- $account := printf "%s:shadowscale" (include "shadowscale.accountNamespace" .) }}
    {{- $text := .Files.Get "hand-over/hand-over.yaml" | replace "kube-system:cluster-autoscaler" $account }}
    {{- $text = replace "name: cluster-autoscaler" "name: shadowscale" $text }}
    {{- include "shadowscale.objects" (dict "root" . "text" $text) }}
  {{- end }}

  {{- if .Values.reservations }}
    {{- $definition := .Files.Get "crd/reservations.yaml" | fromYaml }}
    {{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $definition }}
  {{- end }}
{{- end }}
