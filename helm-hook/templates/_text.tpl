{{/* A scalar as text. Helm reads each number as a float, which toString would write as 2.0240115e+07. */}}
{{- define "helm-hook.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Merges a list of maps, the later ones winning, into a map of strings. */}}
{{- define "helm-hook.strings" -}}
{{- $all := dict -}}
{{- range . }}{{ range $key, $value := . }}{{ $_ := set $all $key (include "helm-hook.text" $value) }}{{ end }}{{ end -}}
{{- toJson $all -}}
{{- end -}}

{{/*
Expands a value that is a template. Takes (list ROOT TEXT).

A parent's helper, such as "parent.fullname", sees this chart's name and values here, and so gives a wrong name. It
shows itself by giving another name when those change.
*/}}
{{- define "helm-hook.expand" -}}
{{- $root := first . -}}
{{- $text := last . -}}
{{- $result := tpl $text $root -}}
{{- if regexMatch `\b(include|template)\s+"` (regexReplaceAll `"helm-hook\.[^"]*"` $text "") -}}
  {{- $other := omit $root "Chart" "Values" -}}
  {{- $_ := set $other "Chart" (dict "Name" "another-chart" "Version" $root.Chart.Version "AppVersion" $root.Chart.AppVersion) -}}
  {{- $_ = set $other "Values" (set (omit $root.Values "fullnameOverride") "fullnameOverride" "another-name") -}}
  {{- if ne $result (tpl $text $other) -}}
    {{- fail (printf "helm-hook: %s gives %q, because it sees the name and values of the chart %q, not its parent's. Write the name from .Release.Name or .Values.global instead" $text $result $root.Chart.Name) -}}
  {{- end -}}
{{- end -}}
{{- $result -}}
{{- end -}}
