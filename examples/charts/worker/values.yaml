gate:
  enabled: true
  mode: init-container
  # No deadline: the pod stays in Init instead of backing off.
  timeout: 0
  service:
    name: policy
    namespace: policy-system
  # The pod's account may create ConfigMaps already, so the gate needs no probe.resource for its dry runs.
  require: called
  # The gate runs as the pod's account, so the chart binds its roles to that.
  serviceAccount:
    create: false
    name: "{{ .Release.Name }}"

image: busybox:1.37
