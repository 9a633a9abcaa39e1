{{/* Takes (list ROOT LABELS). A Prometheus picks its ServiceMonitors and PrometheusRules by such labels. */}}
{{- define "helm-hook.monitoringMetadata" -}}
{{- $root := first . -}}
{{- $more := dict "name" (include "helm-hook.fullname" $root) "namespace" $root.Release.Namespace -}}
{{- $_ := set $more "labels" (include "helm-hook.strings" (rest .) | fromJson) -}}
{{- mergeOverwrite (include "helm-hook.metadata" (list $root 0 dict) | fromYaml) $more | toYaml -}}
{{- end -}}
