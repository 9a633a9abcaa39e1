# The chart's values in the first release, with their defaults.
enabled: true

mode: post-install
hook:
  weight: 10
argocd:
  wave: 1

service:
  name: ""
  namespace: ""
  port: 443
targets: []

timeout: 4m
onTimeout: fail
require: direct

probe:
  resource: ""
  namespace: ""
  objects: []
  expect: answer

rbac:
  create: true
  policy: true
  metrics: false

serviceAccount:
  create: true
  name: ""
  annotations: {}

image:
  registry: localhost
  repository: webhook-await
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

global:
  imageRegistry: ""
  imagePullSecrets: []

fullnameOverride: ""
labels: {}
annotations: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []

resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 256Mi
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""

podSecurityContext: {}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
