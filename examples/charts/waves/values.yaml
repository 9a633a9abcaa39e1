# Wave 0. Its own gate is off: Argo CD would run a post-install hook after the last wave.
webhook:
  gate:
    enabled: false

# Wave 1.
gate:
  enabled: true
  mode: argocd
  argocd:
    wave: 1
    # So that a failed sync names the cause.
    kind: Pod
  service:
    name: "{{ .Release.Name }}"
  probe:
    resource: configmaps
    namespace: "{{ .Release.Namespace }}"
