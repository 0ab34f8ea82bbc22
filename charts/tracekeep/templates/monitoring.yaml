{{- define "tracekeep.monitor" -}}
{{- $root := first . -}}
apiVersion: monitoring.coreos.com/v1
kind: {{ index . 1 }}
metadata:
  name: tracekeep-{{ last . }}
  namespace: {{ $root.Release.Namespace }}
  labels: {{- include "tracekeep.labels" (list $root (last .)) | fromYaml | merge (deepCopy $root.Values.monitoring.labels) | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
{{ include "tracekeep.monitor" (list . "PrometheusRule" "alerts") }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.scrape }}
{{- range $part := include "tracekeep.parts" . | fromJsonArray }}
---
{{ include "tracekeep.monitor" (list $ "ServiceMonitor" $part) }}
spec:
  selector:
    matchLabels: {{- include "tracekeep.selector" $part | nindent 6 }}
  endpoints:
    - port: metrics
      {{- if eq $part "store" }}
      authorization:
        credentials: {name: tracekeep-store, key: metrics.token}
      {{- end }}
{{- end }}
---
{{ include "tracekeep.monitor" (list . "PodMonitor" "sidecars") }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: tracekeep.dev/injected, operator: Exists}
  podMetricsEndpoints:
    - port: tracekeep
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tracekeep-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "tracekeep.labels" (list . "dashboard") | nindent 4 }}
    grafana_dashboard: "1"
data:
  tracekeep.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
