apiVersion: v2
name: webhook
description: A small validating webhook, served by Open Policy Agent, with a gate as its post-install hook
version: 0.1.0
dependencies:
  - name: helm-hook
    alias: gate
    version: 0.1.0
    repository: file://../../../helm-hook
    condition: gate.enabled
