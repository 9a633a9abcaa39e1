apiVersion: v2
name: waves
description: A webhook, a gate and the webhook's objects as three Argo CD sync waves
version: 0.1.0
dependencies:
  - name: webhook
    version: 0.1.0
    repository: file://../webhook
  - name: helm-hook
    alias: gate
    version: 0.1.0
    repository: file://../../../helm-hook
    condition: gate.enabled
