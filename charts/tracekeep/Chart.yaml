apiVersion: v2
name: tracekeep
description: Governs the traces of AI agents with an operator, an injected sidecar and a central store.
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
annotations:
  licenses: Apache-2.0
