{{- /* What runs beside the provider: base/daemon, with the values written into it. */}}
{{- if include "shadowscale.hasDaemon" . }}
  {{- $values := .Values }}
  {{- $isGardener := eq .Values.setup "gardener-control" }}
  {{- $isManagement := eq .Values.setup "management" }}
  {{- $isClusterApi := or $isManagement (eq .Values.provider "clusterapi") }}
  {{- if and $isGardener $isClusterApi }}{{ fail "provider: under Gardener it is mcm" }}{{ end }}
  {{- $machines := ternary .Release.Namespace .Values.machinesNamespace (or $isGardener $isManagement) }}
  {{- $documents := .Files.Get "base/daemon/deployment.yaml" | splitList "\n---\n" }}
  {{- $deployment := index $documents 0 | fromYaml }}
  {{- $budget := index $documents 1 }}
  {{- $service := index $documents 2 | fromYaml }}
  {{- $template := $deployment.spec.template }}
  {{- $pod := $template.spec }}
  {{- $container := first $pod.containers }}
  {{- $args := list (printf "--namespace=%s" $machines) }}
  {{- $mounts := $container.volumeMounts }}
  {{- $volumes := list }}
  {{- range $pod.volumes }}
    {{- $isReplaced := and (eq .name "state") (not (empty $values.stateVolume)) }}
    {{- $volumes = append $volumes (ternary (merge (dict "name" "state") $values.stateVolume) . $isReplaced) }}
  {{- end }}
  {{- $others := list $budget (.Files.Get "base/daemon/rbac.yaml") }}
  {{- if $isClusterApi }}
    {{- $cloud := required "clusterApi.infrastructure: name the provider, such as aws" .Values.clusterApi.infrastructure }}
    {{- $files := list "clusterapi/rbac.yaml" }}
    {{- if eq $cloud "gcp" }}{{ $files = append $files "clusterapi/gcp.yaml" }}{{ end }}
    {{- if .Values.poolsOnDemand }}{{ $files = append $files "clusterapi/pools-on-demand.yaml" }}{{ end }}
    {{- $others = list $budget (.Files.Get "base/daemon/rbac.yaml" | splitList "\n---\n" | first) }}
    {{- range $files }}
      {{- $others = append $others ($.Files.Get . | replace "awsmachine" (printf "%smachine" $cloud)) }}
    {{- end }}
    {{- $args = append $args "--provider=clusterapi" }}
    {{- with .Values.clusterApi.clusterName }}{{ $args = append $args (printf "--cluster-name=%s" .) }}{{ end }}
  {{- else if .Values.poolsOnDemand }}
    {{- if $isGardener }}{{ fail "poolsOnDemand: Gardener would delete the clones; use `shadowscale advise`" }}{{ end }}
    {{- $others = append $others (.Files.Get "pools-on-demand/rbac.yaml") }}
  {{- end }}

  {{- if $isManagement }}
    {{- $folder := "/var/run/secrets/workload" }}
    {{- $args = concat $args (list (printf "--target-kubeconfig=%s/value" $folder) "--control-kubeconfig=inClusterConfig") }}
    {{- $mounts = prepend $mounts (dict "name" "workload" "mountPath" $folder "readOnly" true) }}
    {{- $volumes = prepend $volumes (dict "name" "workload" "secret" (dict "secretName" .Values.clusterApi.kubeconfigSecret)) }}
  {{- end }}

  {{- if $isGardener }}
    {{- $text := .Files.Get "overlays/gardener/control/deployment.yaml" }}
    {{- $patch := (replace "generic-token-kubeconfig " (printf "%q " .Values.genericKubeconfig) $text | fromYaml).spec.template }}
    {{- $mount := first (first $patch.spec.containers).volumeMounts }}
    {{- $args = list (printf "--target-kubeconfig=%s/kubeconfig" $mount.mountPath) "--control-kubeconfig=inClusterConfig" }}
    {{- $mounts = prepend $mounts $mount }}
    {{- $volumes = concat $patch.spec.volumes $volumes }}
    {{- $_ := merge $template.metadata $patch.metadata }}
    {{- $_ := set $pod "priorityClassName" $patch.spec.priorityClassName }}
    {{- $others = append $others (.Files.Get "overlays/gardener/control/shoot-access.yaml") }}
    {{- if .Values.serviceMonitor.enabled }}
      {{- /* From this, Gardener makes the network policies that let its Prometheus scrape. */}}
      {{- $ports := list (dict "protocol" "TCP" "port" (first $container.ports).containerPort) | toJson }}
      {{- $key := "networking.resources.gardener.cloud/from-all-scrape-targets-allowed-ports" }}
      {{- $_ := set $service.metadata "annotations" (dict $key $ports) }}
    {{- end }}
  {{- end }}

  {{- if include "shadowscale.recommendOnly" . }}
    {{- $_ := set $container "args" (concat (list "run" "--recommend-only") (rest $container.args)) }}
    {{- $_ := set $deployment.spec "replicas" 1 }}
  {{- end }}
  {{- if not (kindIs "invalid" .Values.replicas) }}
    {{- $_ := set $deployment.spec "replicas" .Values.replicas }}
  {{- end }}

  {{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
  {{- $_ := set $container "image" (list $image .Values.image.digest | compact | join "@") }}
  {{- $_ := set $container "args" (concat $container.args $args .Values.args) }}
  {{- $_ := set $container "volumeMounts" (concat $mounts .Values.extraVolumeMounts) }}
  {{- $_ := set $pod "volumes" (concat $volumes .Values.extraVolumes) }}
  {{- $keepsState := include "shadowscale.keepsState" . }}
  {{- if $keepsState }}
    {{- /* Each replica gets a claim of its own, since the two run on different hosts. */}}
    {{- $claim := dict "accessModes" (list "ReadWriteOnce") "resources" (dict "requests" (dict "storage" .Values.persistence.size)) }}
    {{- with .Values.persistence.storageClassName }}{{ $_ := set $claim "storageClassName" . }}{{ end }}
    {{- $_ := set $deployment "kind" "StatefulSet" }}
    {{- $_ := unset $deployment.spec "strategy" }}
    {{- $_ := set $deployment.spec "serviceName" $service.metadata.name }}
    {{- $_ := set $deployment.spec "podManagementPolicy" "Parallel" }}
    {{- $_ := set $deployment.spec "volumeClaimTemplates" (list (dict "metadata" (dict "name" "state") "spec" $claim)) }}
    {{- $unclaimed := list }}
    {{- range $pod.volumes }}{{ if ne .name "state" }}{{ $unclaimed = append $unclaimed . }}{{ end }}{{ end }}
    {{- $_ := set $pod "volumes" $unclaimed }}
  {{- end }}
  {{- if or $keepsState .Values.stateVolume }}
    {{- $_ := set $pod.securityContext "fsGroup" $pod.securityContext.runAsGroup }}
  {{- end }}
  {{- range $key, $value := pick .Values "env" "resources" }}
    {{- if $value }}{{ $_ := set $container $key $value }}{{ end }}
  {{- end }}
  {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "imagePullSecrets" }}
    {{- if $value }}{{ $_ := set $pod $key $value }}{{ end }}
  {{- end }}
  {{- $_ := merge $template.metadata.labels .Values.podLabels }}
  {{- $_ := mergeOverwrite $template.metadata.annotations .Values.podAnnotations }}
  {{- $_ := mergeOverwrite $pod.affinity .Values.affinity }}

  {{- range $text := concat (list (toYaml $deployment) (toYaml $service)) $others }}
    {{- include "shadowscale.objects" (dict "root" $ "text" $text "namespace" $.Release.Namespace "machines" $machines) }}
  {{- end }}
{{- end }}
