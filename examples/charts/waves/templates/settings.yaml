apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
  labels:
    example.com/checked: "true"
  annotations:
    argocd.argoproj.io/sync-wave: "2"
data:
  owner: platform
