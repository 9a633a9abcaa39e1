# `policy` is not Ready until its post-install gate has passed, and `app` waits for that.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: webhook-await
  namespace: flux-system
spec:
  interval: 1h
  # Your copy of this repository.
  url: https://example.com/webhook-await.git
  ref:
    branch: main
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: policy
  namespace: flux-system
spec:
  interval: 1h
  releaseName: policy
  targetNamespace: policy-system
  install:
    createNamespace: true
  chart:
    spec:
      chart: examples/charts/webhook
      sourceRef: {kind: GitRepository, name: webhook-await}
  values:
    gate:
      # Under the HelmRelease's own timeout, which is 5m by default.
      timeout: 4m
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: app
  namespace: flux-system
spec:
  interval: 1h
  releaseName: app
  targetNamespace: apps
  install:
    createNamespace: true
  dependsOn:
    - name: policy
  chart:
    spec:
      chart: examples/charts/app
      sourceRef: {kind: GitRepository, name: webhook-await}
  values:
    gate:
      # dependsOn has done the waiting.
      enabled: false
