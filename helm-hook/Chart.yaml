apiVersion: v2
name: helm-hook
description: Holds a release, a sync wave or a pod until a Kubernetes webhook works for the API server
type: application
version: 0.1.0
# The image's default tag. A release sets it to its version.
appVersion: dev
keywords: [webhook, admission, hook, readiness]
annotations:
  # The default of image.registry, so that the templates can tell it from one that was set.
  defaultRegistry: localhost
