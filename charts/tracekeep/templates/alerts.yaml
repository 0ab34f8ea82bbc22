{{- if .Values.monitoring.alerts }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tracekeep
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tracekeep.labels" (list . "monitoring") | fromYaml | merge (deepCopy .Values.monitoring.labels) | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
