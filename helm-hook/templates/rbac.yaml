{{- if and .Values.enabled .Values.rbac.create }}
{{- $name := include "helm-hook.qualifiedName" . }}
{{- range $namespace, $rules := include "helm-hook.rules" . | fromJson }}
---
{{ include "helm-hook.role" (list $ $name $namespace $rules) }}
---
{{ include "helm-hook.roleBinding" (list $ $name $namespace) }}
{{- end }}
{{- end }}
