# For a Kyverno release named kyverno. Kyverno registers its configurations at run time, one after another,
# so name the ones that must exist: these two admit policies.
targets:
  - vwc/kyverno-policy-validating-webhook-cfg
  - mwc/kyverno-policy-mutating-webhook-cfg
service:
  name: kyverno-svc
  namespace: kyverno
probe:
  resource: policies.kyverno.io
  namespace: default
