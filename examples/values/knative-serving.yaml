# Knative writes its rules and caBundle at run time. Until then the gate stays shut.
service:
  name: webhook
  namespace: knative-serving
probe:
  resource: services.serving.knative.dev
  namespace: knative-serving
