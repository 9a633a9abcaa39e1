gate:
  enabled: true
  mode: pre-install
  service:
    name: policy
    namespace: policy-system
  # What the gate creates in a dry run, to have the API server call the webhook.
  probe:
    resource: configmaps
    namespace: "{{ .Release.Namespace }}"
