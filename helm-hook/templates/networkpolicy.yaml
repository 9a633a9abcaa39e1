{{- if and .Values.enabled .Values.networkPolicy.enabled }}
{{- if eq .Values.mode "init-container" }}
{{- fail "helm-hook: an initContainer shares its pod's network, so networkPolicy is for the parent chart to write" }}
{{- end }}
{{- $gate := include "helm-hook.podSelector" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "helm-hook.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "helm-hook.metadata" (list . -1 dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ $gate }}
  policyTypes: [Ingress, Egress]
  {{- if eq .Values.mode "watch" }}
  ingress: [{ports: [{port: metrics}]}]
  {{- end }}
  egress: {{ toJson .Values.networkPolicy.egress }}
{{- with .Values.networkPolicy.webhookPodLabels }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "helm-hook.qualifiedName" $ | quote }}
  namespace: {{ include "helm-hook.serviceNamespace" $ | quote }}
  {{- include "helm-hook.metadata" (list $ -1 dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- range $key, $value := . }}
      {{ toJson $key }}: {{ include "helm-hook.expand" (list $ (include "helm-hook.text" $value)) | toJson }}
      {{- end }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
          podSelector:
            matchLabels: {{ $gate }}
{{- end }}
{{- end }}
