apiVersion: v2
name: aliases
description: Depends on the chart twice. The tests copy it next to helm-hook.
version: 0.1.0
dependencies:
  - {name: helm-hook, alias: first, version: 0.1.0, repository: "file://../helm-hook"}
  - {name: helm-hook, alias: secondGate, version: 0.1.0, repository: "file://../helm-hook"}
