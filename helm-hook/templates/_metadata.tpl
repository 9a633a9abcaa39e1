{{/* The name of what lives in the release's namespace. Under an alias, .Chart.Name is the alias. */}}
{{- define "helm-hook.fullname" -}}
{{- $name := .Values.fullnameOverride | default (printf "%s-%s" .Release.Name .Chart.Name | lower | replace "_" "-") -}}
{{- /* A Job's name must fit a label, with room for the plain Job's suffix. */ -}}
{{- if gt (len $name) 54 -}}
{{- printf "%s-%s" ($name | trunc 45 | trimAll "-.") ($name | sha256sum | trunc 8) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* The name of what lives elsewhere, where releases of one name in two namespaces would collide. */}}
{{- define "helm-hook.qualifiedName" -}}
{{- printf "%s.%s.webhook-await" (include "helm-hook.fullname" .) .Release.Namespace -}}
{{- end -}}

{{- define "helm-hook.serviceAccountName" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "helm-hook.fullname" .) -}}
{{- else -}}
{{- tpl .Values.serviceAccount.name . | required "helm-hook: set serviceAccount.name when serviceAccount.create is false" -}}
{{- end -}}
{{- end -}}

{{/* Merges a list of maps, the later ones winning, into a map of strings. */}}
{{- define "helm-hook.strings" -}}
{{- $all := dict -}}
{{- range . }}{{ range $key, $value := . }}{{ $_ := set $all $key (toString $value) }}{{ end }}{{ end -}}
{{- toJson $all -}}
{{- end -}}

{{- define "helm-hook.labels" -}}
{{- $own := dict
  "app.kubernetes.io/name" "webhook-await"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/managed-by" .Release.Service -}}
{{- include "helm-hook.strings" (list $own .Values.labels) -}}
{{- end -}}

{{/*
An object's labels and annotations. Takes (list ROOT STEP EXTRA_ANNOTATIONS), where STEP orders the objects:
0 is the Job, -1 what it needs, and -2 the policy, which must precede the grant that it confines.
Before an install there are no ordinary resources, so there everything is a hook.
*/}}
{{- define "helm-hook.metadata" -}}
{{- $root := index . 0 -}}
{{- $step := index . 1 -}}
{{- $mode := $root.Values.mode -}}
{{- $own := dict -}}
{{- if or (eq $mode "pre-install") (and (eq $mode "post-install") (eq $step 0)) -}}
  {{- $_ := set $own "helm.sh/hook" (printf "%s,%s" $mode ($mode | replace "install" "upgrade")) -}}
  {{- $_ = set $own "helm.sh/hook-weight" (add $root.Values.hook.weight $step) -}}
  {{- $_ = set $own "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
  {{- if eq $step 0 }}{{ $_ = set $own "helm.sh/hook-output-log-policy" "hook-failed" }}{{ end -}}
{{- else if eq $mode "argocd" -}}
  {{- $_ := set $own "argocd.argoproj.io/sync-wave" (add $root.Values.argocd.wave $step) -}}
  {{- if eq $step 0 -}}
    {{- $_ = set $own "argocd.argoproj.io/hook" "Sync" -}}
    {{- $_ = set $own "argocd.argoproj.io/hook-delete-policy" "BeforeHookCreation,HookSucceeded" -}}
  {{- end -}}
{{- end -}}
{{- $metadata := dict "labels" (include "helm-hook.labels" $root | fromJson) -}}
{{- with include "helm-hook.strings" (list $own $root.Values.annotations (index . 2)) | fromJson -}}
  {{- $_ := set $metadata "annotations" . -}}
{{- end -}}
{{- toYaml $metadata -}}
{{- end -}}
