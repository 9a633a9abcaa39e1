{{/* Takes (list ROOT NAME NAMESPACE RULES). With no namespace it is a ClusterRole. */}}
{{- define "helm-hook.role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty (index . 2) | ternary "ClusterRole" "Role" }}
metadata: {{- include "helm-hook.roleMetadata" . | nindent 2 }}
rules: {{- toYaml (index . 3) | nindent 2 }}
{{- end -}}

{{/* Binds that role to the gate's account. Takes (list ROOT NAME NAMESPACE). */}}
{{- define "helm-hook.roleBinding" -}}
{{- $kind := empty (index . 2) | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include "helm-hook.roleMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ index . 1 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "helm-hook.serviceAccountName" (first .) | quote }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end -}}

{{- define "helm-hook.roleMetadata" -}}
name: {{ index . 1 | quote }}
{{- with index . 2 }}
namespace: {{ quote . }}
{{- end }}
{{ include "helm-hook.metadata" (list (first .) -1 dict) }}
{{- end -}}
