# One Service answers Gatekeeper's validating and mutating webhooks.
service:
  name: gatekeeper-webhook-service
  namespace: gatekeeper-system
