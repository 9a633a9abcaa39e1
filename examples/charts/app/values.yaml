gate:
  enabled: true
  mode: pre-install
  service:
    name: policy
    namespace: policy-system
