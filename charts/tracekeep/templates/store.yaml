{{- if .Values.store.enabled }}
{{- $part := list . "store" -}}
{{- $persistence := .Values.store.persistence -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tracekeep.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  serviceName: tracekeep-store
  selector:
    matchLabels: {{- include "tracekeep.selector" "store" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tracekeep.labels" $part | nindent 8 }}
    spec:
      {{- include "tracekeep.podSecurity" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - {{ include "tracekeep.container" $part | indent 10 | trim }}
          args: ["--listen=[::]:8443", "--admin-listen=[::]:8080", --identity-dir=/etc/tracekeep]
          env:
            # The CLI in this container reads it too.
            - {name: TRACEKEEP_DATA_DIR, value: /var/lib/tracekeep}
          volumeMounts:
            - {name: data, mountPath: /var/lib/tracekeep}
            - {name: identity, mountPath: /etc/tracekeep, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The operator writes it when it first starts.
        - name: identity
          secret: {secretName: tracekeep-store, defaultMode: 0440}
        - {name: tmp, emptyDir: {}}
        {{- if not $persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
  {{- if $persistence.enabled }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ $persistence.size }}}
        {{- with $persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
{{ include "tracekeep.service" $part }}
{{- end }}
