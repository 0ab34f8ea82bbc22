{{- if .Values.networkPolicy.enabled }}
{{- range $part := include "tracekeep.parts" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tracekeep.metadata" (list $ $part) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tracekeep.selector" $part | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # The API server calls the operator's webhooks, from an address that no selector can name.
    - ports: [{port: https}]
      {{- if eq $part "store" }}
      from:
        - podSelector:
            matchLabels: {{- include "tracekeep.selector" "operator" | nindent 14 }}
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
              - {key: tracekeep.dev/injected, operator: Exists}
        {{- range $.Values.networkPolicy.storeClients }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
    {{- with $.Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
