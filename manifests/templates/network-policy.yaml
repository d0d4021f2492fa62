{{- if and .Values.networkPolicy.enabled (include "shadowscale.hasDaemon" .) }}
# Outgoing connections stay open, because only the cluster knows the addresses of its API servers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shadowscale
  namespace: {{ quote .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: shadowscale}
  policyTypes: [Ingress]
  {{- /* A rule without peers would let everyone in. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports: [{port: metrics}]
      from: {{ toJson . }}
  {{- end }}
{{- end }}
