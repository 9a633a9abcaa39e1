{{/* A name made in the usual way, from the chart's name. */}}
{{- define "aliases.fullname" -}}
{{- .Values.fullnameOverride | default (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- end -}}

{{/* A name that is the same in every chart of the release. */}}
{{- define "aliases.webhook" -}}
{{- printf "%s-%s" .Release.Name .Values.global.suffix -}}
{{- end -}}
