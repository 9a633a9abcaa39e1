{{/*
The targets as JSON, {"list": [{"kind", "name", "namespace", "argument"}]}, whatever their spelling.
A kind is service, vwc, mwc, crd, apiservice, selector or all.
*/}}
{{- define "helm-hook.targets" -}}
{{- $kinds := dict
  "service" "service" "svc" "service"
  "validatingwebhookconfiguration" "vwc" "vwc" "vwc"
  "mutatingwebhookconfiguration" "mwc" "mwc" "mwc"
  "customresourcedefinition" "crd" "crd" "crd"
  "apiservice" "apiservice" -}}
{{- $namespace := include "helm-hook.serviceNamespace" . -}}
{{- $words := .Values.targets -}}
{{- with .Values.service.name }}{{ $words = prepend $words (printf "service/%s" .) }}{{ end -}}
{{- if and (not $words) (eq .Values.mode "watch") }}{{ $words = list "--all" }}{{ end -}}
{{- if not $words }}{{ fail "helm-hook: set service.name or targets" }}{{ end -}}
{{- $list := list -}}
{{- range $words -}}
  {{- $word := include "helm-hook.expand" (list $ .) -}}
  {{- $parts := splitList "/" $word -}}
  {{- $kind := get $kinds (first $parts | lower | splitList "." | first | trimSuffix "s") -}}
  {{- $name := last $parts -}}
  {{- if eq $word "--all" -}}
    {{- $list = append $list (dict "kind" "all" "argument" $word) -}}
  {{- else if hasPrefix "-l " $word -}}
    {{- range $list }}{{ if eq .kind "selector" }}{{ fail "helm-hook: a gate takes one selector; use another alias for more" }}{{ end }}{{ end -}}
    {{- $list = append $list (dict "kind" "selector" "argument" (printf "-l%s" (trimPrefix "-l " $word))) -}}
  {{- else if and (eq $kind "service") (regexMatch "^[^/]+(/[a-z0-9-]+){1,2}$" $word) -}}
    {{- $where := ternary (index $parts 1) $namespace (eq (len $parts) 3) -}}
    {{- $list = append $list (dict "kind" $kind "name" $name "namespace" $where "argument" (printf "service/%s/%s" $where $name)) -}}
  {{- else if and $kind (ne $kind "service") (regexMatch "^[^/]+/[a-z0-9.-]+$" $word) -}}
    {{- $list = append $list (dict "kind" $kind "name" $name "argument" (printf "%s/%s" $kind $name)) -}}
  {{- else -}}
    {{- fail (printf "helm-hook: %q is not a target: write service/[NAMESPACE/]NAME, vwc/NAME, mwc/NAME, crd/NAME, apiservice/NAME, \"-l SELECTOR\" or \"--all\"" $word) -}}
  {{- end -}}
{{- end -}}
{{- toJson (dict "list" (uniq $list)) -}}
{{- end -}}

{{- define "helm-hook.serviceNamespace" -}}
{{- include "helm-hook.expand" (list . .Values.service.namespace) | default .Release.Namespace -}}
{{- end -}}
