# README.md explains each value.
enabled: true

# post-install, pre-install, argocd, job, init-container or watch.
mode: post-install
hook:
  weight: 10
  # In place of the mode's install and upgrade events.
  events: []
argocd:
  wave: 1
  # Job or Pod. Only a Pod's cause of failure reaches Argo CD's message.
  kind: Job
job:
  annotations: {}
  # 0 keeps a finished Job.
  ttlSecondsAfterFinished: 0
watch:
  interval: 30s
  port: 9464
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}

# What to wait for. The name, the namespace and the targets are templates.
service:
  name: ""
  namespace: ""
  port: 443
targets: []

# Keep it under Helm's --timeout, which is 5m by default.
timeout: 4m
onTimeout: fail
# Empty is the strongest proof that the webhook allows, which needs probe.resource. routed or direct accepts less.
require: ""

probe:
  # PLURAL[.GROUP] of a resource that the webhook's rules cover; commas separate several.
  # It grants `create` on that resource, for the dry runs that earn the proof `called`.
  resource: ""
  namespace: ""
  objects: []
  expect: answer

rbac:
  create: true
  # Confines the account to dry runs. It needs Kubernetes 1.30.
  policy: true
  # Unset, /metrics is granted along with dry runs.
  # metrics: false

serviceAccount:
  create: true
  name: ""
  annotations: {}

# For namespaces that deny traffic by default.
networkPolicy:
  enabled: false
  # Everything, because the API server's address and the webhook's pod port differ between clusters.
  egress: [{}]
  # Lets the gate in to the pods with these labels. Set it only if a policy isolates them already.
  webhookPodLabels: {}

image:
  registry: localhost
  repository: webhook-await
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A parent's global labels and scheduling values apply too.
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

# No runAsUser: the image's user is numeric, and OpenShift assigns its own.
podSecurityContext: {}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
