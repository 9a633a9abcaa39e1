apiVersion: v2
name: app
description: An object that another release's webhook must admit, with a gate as its pre-install hook
version: 0.1.0
dependencies:
  - name: helm-hook
    alias: gate
    version: 0.1.0
    repository: file://../../../helm-hook
    condition: gate.enabled
