{{- range $part := include "tracekeep.parts" . | fromJsonArray }}
{{- if gt (int (get $.Values $part).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tracekeep.metadata" (list $ $part) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tracekeep.selector" $part | nindent 6 }}
{{- end }}
{{- end }}
