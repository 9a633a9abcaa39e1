apiVersion: v2
name: worker
description: A Deployment with a gate as its initContainer
version: 0.1.0
dependencies:
  - name: helm-hook
    alias: gate
    version: 0.1.0
    repository: file://../../../helm-hook
    condition: gate.enabled
