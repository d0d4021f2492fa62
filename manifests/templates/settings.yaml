{{- if and .Values.settings (include "shadowscale.isInTarget" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: shadowscale
  namespace: kube-system
data:
  {{- range $key, $value := merge (deepCopy .Values.settings) (dict "version" "1") }}
  {{- /* YAML reads a bare `off` as false. */}}
  {{- if and (eq $key "consolidate") (eq (toString $value) "false") }}{{ $value = "off" }}{{ end }}
  {{ quote $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
  {{- end }}
{{- end }}
