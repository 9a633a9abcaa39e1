gate:
  enabled: true
  service:
    name: "{{ .Release.Name }}"
  # What the gate creates in a dry run. It has no namespace here, since checkedNamespace may be any.
  probe:
    resource: configmaps

# A ConfigMap that this release's own webhook must admit. Leave it off to install, and turn it on in an upgrade.
ownObjects: false

# The only namespace whose ConfigMaps are checked; all of them if empty.
checkedNamespace: ""

# Makes a new CA and certificate, as many charts do at every upgrade.
regenerateCA: false

image: openpolicyagent/opa:1.17.0-static
command: [/opa]
replicas: 1
port: 8443
readinessProbe: true
