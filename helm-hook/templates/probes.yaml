{{- if and .Values.enabled .Values.probe.objects }}
{{- $documents := list }}
{{- range .Values.probe.objects }}{{ $documents = append $documents (toJson .) }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "helm-hook.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "helm-hook.metadata" (list . -1 dict) | nindent 2 }}
data:
  objects.yaml: {{ printf "---\n%s\n" (join "\n---\n" $documents) | toJson }}
{{- end }}
