# Syncs charts/waves: the webhook in wave 0, the gate in wave 1, and the webhook's objects in wave 2.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: policy
  namespace: argocd
spec:
  project: default
  source:
    # Your copy of this repository.
    repoURL: https://example.com/webhook-await.git
    targetRevision: main
    path: examples/charts/waves
  destination:
    name: in-cluster
    namespace: policy-system
  # Sync it by hand: Argo CD has no `lookup`, so the example webhook gets a new certificate at each rendering.
  syncPolicy:
    syncOptions: [CreateNamespace=true]
