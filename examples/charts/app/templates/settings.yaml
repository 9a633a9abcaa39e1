apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
  labels:
    example.com/checked: "true"
data:
  owner: platform
