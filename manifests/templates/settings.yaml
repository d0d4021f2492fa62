{{- if and .Values.settings (ne .Values.setup "gardener-control") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: shadowscale
  namespace: kube-system
data:
  {{- range $key, $value := merge (deepCopy .Values.settings) (dict "version" "1") }}
  {{ quote $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
  {{- end }}
{{- end }}
