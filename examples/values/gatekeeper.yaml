# One Service answers Gatekeeper's validating and mutating webhooks.
service:
  name: gatekeeper-webhook-service
  namespace: gatekeeper-system

# Its webhooks cover every resource, but not in its own namespace.
probe:
  resource: configmaps
  namespace: default
