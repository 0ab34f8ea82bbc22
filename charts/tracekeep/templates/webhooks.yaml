{{- define "tracekeep.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
# A deletion only has its author noted, and need not wait for the operator.
failurePolicy: {{ ternary "Ignore" "Fail" (eq (last .) "deletions") }}
# The operator fills in caBundle and the path.
clientConfig:
  service: {name: tracekeep-operator, namespace: {{ (first .).Release.Namespace }}}
{{- end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tracekeep-operator
  labels: {{- include "tracekeep.labels" (list . "operator") | nindent 4 }}
webhooks:
  {{- range $name, $operations := dict "policies" "CREATE, UPDATE" "deletions" "DELETE" }}
  - name: {{ $name }}.tracekeep.dev
    {{- include "tracekeep.webhook" (list $ $name) | nindent 4 }}
    rules:
      - apiGroups: [tracekeep.dev]
        apiVersions: [v1alpha1]
        resources: [tracepolicies, clustertracepolicies, pricelists, redactionschemas]
        operations: [{{ $operations }}]
  {{- end }}
  {{- /* The API server calls only for pods that opted in, so only those wait on the operator. */}}
  {{- range $scope := list "namespace" "pod" }}
  {{- $byNamespace := eq $scope "namespace" }}
  - name: {{ $scope }}.inject.tracekeep.dev
    {{- include "tracekeep.webhook" (list $ "pods") | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        # Otherwise a dead operator could block its own replacement.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list "kube-system" $.Release.Namespace | uniq | toJson }}}
        - {key: tracekeep.dev/inject, operator: {{ ternary "In" "NotIn" $byNamespace }}, values: [enabled]}
    objectSelector:
      matchExpressions:
        - key: tracekeep.dev/inject
          operator: {{ ternary "NotIn" "In" $byNamespace }}
          values: [{{ ternary "disabled" "enabled" $byNamespace }}]
  {{- end }}
---
# The operator adds a webhook for each ClusterTracePolicy that has requireInjection.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tracekeep-required
  labels: {{- include "tracekeep.labels" (list . "operator") | nindent 4 }}
