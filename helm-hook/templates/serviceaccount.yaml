{{- if and .Values.enabled .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "helm-hook.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "helm-hook.metadata" (list . -1 .Values.serviceAccount.annotations) | nindent 2 }}
{{- end }}
