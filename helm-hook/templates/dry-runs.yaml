{{- /* The grant of `create`, and the policy that must be there before it. Helm by itself installs RBAC first. */}}
{{- if and .Values.enabled .Values.rbac.create .Values.probe.resource }}
{{- $name := printf "%s.dry-runs" (include "helm-hook.qualifiedName" .) }}
{{- $namespace := include "helm-hook.expand" (list . .Values.probe.namespace) }}
{{- $rules := list }}
{{- range (include "helm-hook.probeResources" . | fromJson).list }}{{ $rules = append $rules (set . "verbs" (list "create")) }}{{ end }}
{{- $binding := include "helm-hook.roleBinding" (list . $name $namespace) | fromYaml }}
{{- /* A hook follows the ordinary resources, and lasts only as long as the gate runs. */}}
{{- if eq .Values.mode "post-install" }}
{{- $_ := mergeOverwrite $binding.metadata (include "helm-hook.metadata" (list . -1 dict "hook") | fromYaml) }}
{{- end }}
{{- $ordered := list $binding }}
{{- if .Values.rbac.policy }}
{{- $ordered = list (include "helm-hook.policy" . | fromYaml) (include "helm-hook.policyBinding" . | fromYaml) $binding }}
{{- end }}
{{- /* These modes have no hook weights or waves, but Helm keeps the order within a List. */}}
{{- if and .Values.rbac.policy (has .Values.mode (list "job" "init-container" "watch")) }}
{{- $ordered = list (dict "apiVersion" "v1" "kind" "List" "metadata" (dict "name" $name) "items" $ordered) }}
{{- end }}
---
{{ include "helm-hook.role" (list . $name $namespace $rules) }}
{{- range $ordered }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
