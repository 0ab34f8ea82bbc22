apiVersion: tracekeep.dev/v1alpha1
kind: TracePolicy
metadata:
  name: checkout
spec:
  selector:
    matchLabels: {app: checkout-agent}
  routes:
    - name: payments
      match:
        hosts: [payments.example.com, 127.0.0.1]
        methods: [POST]
        paths: [/v1/charges/**]
      risk: High # every turn that touches it is kept whole
      retention: {redacted: 180d}
  sampling:
    percent: 0 # errors and truncated answers are kept whatever this says
  redaction:
    schemas: [pci]
  retention: {redacted: 30d, facts: 400d}
