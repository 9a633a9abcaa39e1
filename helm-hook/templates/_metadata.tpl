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
{{- include "helm-hook.expand" (list . .Values.serviceAccount.name) | required "helm-hook: set serviceAccount.name when serviceAccount.create is false" -}}
{{- end -}}
{{- end -}}

{{/* A parent's global labels are meant for its own objects first, so they replace none of these. */}}
{{- define "helm-hook.labels" -}}
{{- $global := .Values.global | default dict -}}
{{- $standard := dict
  "app.kubernetes.io/name" "webhook-await"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/managed-by" .Release.Service -}}
{{- include "helm-hook.strings" (list $global.commonLabels $global.labels $standard .Values.labels) -}}
{{- end -}}

{{/*
An object's labels and annotations. Takes (list ROOT STEP EXTRA_ANNOTATIONS), where STEP orders the objects:
0 is the gate, -1 what it needs, and -2 the policy, which must precede the grant that it confines.
A pre-* hook runs before the ordinary resources exist, so there everything is a hook. A fourth item, "hook",
makes the object a hook at post-* too.
*/}}
{{- define "helm-hook.metadata" -}}
{{- $root := index . 0 -}}
{{- $step := index . 1 -}}
{{- $mode := $root.Values.mode -}}
{{- $labels := include "helm-hook.labels" $root | fromJson -}}
{{- $annotations := dict -}}
{{- if has $mode (list "pre-install" "post-install") -}}
  {{- $events := $root.Values.hook.events | default (list $mode ($mode | replace "install" "upgrade")) | join "," -}}
  {{- if or (eq $step 0) (eq (len .) 4) (eq $mode "pre-install") (contains "pre-" $events) -}}
    {{- $_ := set $annotations "helm.sh/hook" $events -}}
    {{- $_ = set $annotations "helm.sh/hook-weight" (add $root.Values.hook.weight $step) -}}
    {{- $_ = set $annotations "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
    {{- if eq $step 0 }}{{ $_ = set $annotations "helm.sh/hook-output-log-policy" "hook-failed" }}{{ end -}}
    {{- /* Helm forgets the hooks of a failed release. This finds them, in whichever namespace they are. */ -}}
    {{- $_ = set $labels "webhook-await/hook-of" $root.Release.Namespace -}}
  {{- end -}}
{{- else if eq $mode "argocd" -}}
  {{- $_ := set $annotations "argocd.argoproj.io/sync-wave" (add $root.Values.argocd.wave $step) -}}
  {{- if eq $step 0 -}}
    {{- $_ = set $annotations "argocd.argoproj.io/hook" "Sync" -}}
    {{- $_ = set $annotations "argocd.argoproj.io/hook-delete-policy" "BeforeHookCreation,HookSucceeded" -}}
  {{- end -}}
{{- else if and (eq $mode "job") (eq $step 0) -}}
  {{- /* Argo CD always renders revision 1, so the name stays. This has it make the Job anew at each sync. */ -}}
  {{- $_ := set $annotations "argocd.argoproj.io/sync-options" "Force=true,Replace=true" -}}
{{- end -}}
{{- /* Under Argo CD, only an earlier wave puts the policy before the grant. */ -}}
{{- if and (eq $step -2) (not $annotations) }}{{ $_ := set $annotations "argocd.argoproj.io/sync-wave" -1 }}{{ end -}}
{{- $metadata := dict "labels" $labels -}}
{{- with include "helm-hook.strings" (list $annotations $root.Values.annotations (index . 2)) | fromJson -}}
  {{- $_ := set $metadata "annotations" . -}}
{{- end -}}
{{- toYaml $metadata -}}
{{- end -}}
