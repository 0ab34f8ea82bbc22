{{- $part := list . "operator" -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tracekeep.metadata" $part | nindent 2 }}
data:
  config.json: | {{- include "tracekeep.operatorConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tracekeep.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "tracekeep.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tracekeep.labels" $part | nindent 8 }}
      annotations:
        checksum/config: {{ include "tracekeep.operatorConfig" . | sha256sum }}
    spec:
      {{- include "tracekeep.podSecurity" . | nindent 6 }}
      serviceAccountName: tracekeep-operator
      containers:
        - {{ include "tracekeep.container" $part | indent 10 | trim }}
          args: [serve, --config=/etc/tracekeep/config.json]
          volumeMounts:
            - {name: config, mountPath: /etc/tracekeep, readOnly: true}
      volumes:
        - name: config
          configMap: {name: tracekeep-operator}
---
{{ include "tracekeep.service" $part }}
