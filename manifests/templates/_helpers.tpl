{{/* Not empty if this release holds the daemon. */}}
{{- define "shadowscale.hasDaemon" -}}
{{- if not (has .Values.setup (list "gardener-target" "workload")) }}true{{ end }}
{{- end }}

{{/* Not empty if this release is for the cluster with the nodes and pods. */}}
{{- define "shadowscale.isInTarget" -}}
{{- if not (has .Values.setup (list "gardener-control" "management")) }}true{{ end }}
{{- end }}

{{/* The namespace of the daemon's service account, in the cluster that this release is for. */}}
{{- define "shadowscale.accountNamespace" -}}
{{ include "shadowscale.hasDaemon" . | empty | ternary "kube-system" .Release.Namespace }}
{{- end }}

{{/* Not empty if the daemon only recommends. With two clusters it does, unless the values say false. */}}
{{- define "shadowscale.recommendOnly" -}}
{{- $isUnset := kindIs "invalid" .Values.recommendOnly }}
{{- if or .Values.recommendOnly (and $isUnset (ne .Values.setup "single-cluster")) }}true{{ end }}
{{- end }}

{{/*
Not empty if the history is kept in claims. By default it is where the cluster has a default StorageClass, unless the
daemon scales the cluster that it runs in: a disk would tie it to a zone in which it may have to buy its own node.
*/}}
{{- define "shadowscale.keepsState" -}}
{{- if not (kindIs "invalid" .Values.persistence.enabled) }}{{ if .Values.persistence.enabled }}true{{ end }}
{{- else if and (not .Values.stateVolume) (or (ne .Values.setup "single-cluster") (include "shadowscale.recommendOnly" .)) }}
  {{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
    {{- if dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" . | eq "true" }}true{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Prints the objects of `text`, which are written for an account in kube-system. It takes the chart as `root`.
With `namespace` they move there, except that the roles for machines move to `machines`.
*/}}
{{- define "shadowscale.objects" -}}
{{- range $document := splitList "\n---\n" .text }}
  {{- $object := fromYaml $document }}
  {{- $isForWriting := dig "metadata" "labels" "shadowscale.dev/access" "" $object | eq "write" }}
  {{- if and $object.kind (not (and $isForWriting (include "shadowscale.recommendOnly" $.root))) }}
    {{- if $.namespace }}
      {{- $isForMachines := dig "metadata" "labels" "app.kubernetes.io/component" "" $object | eq "machines" }}
      {{- $_ := set $object.metadata "namespace" (ternary $.machines $.namespace $isForMachines) }}
    {{- end }}
    {{- range $object.subjects }}
      {{- $_ := set . "namespace" (include "shadowscale.accountNamespace" $.root) }}
    {{- end }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
{{- end }}
