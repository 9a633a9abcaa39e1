{{- if and .Values.enabled (eq .Values.mode "watch") }}
{{- $name := include "helm-hook.fullname" . }}
{{- $selector := include "helm-hook.podSelector" . | fromJson }}
{{- $port := int .Values.watch.port }}

{{- /* The gate's pod, with the flags that are not about a deadline. */}}
{{- $pod := omit (include "helm-hook.podSpec" . | fromYaml) "restartPolicy" }}
{{- $container := first $pod.containers }}
{{- $args := list "watch" (printf "--listen=:%d" $port) (printf "--interval=%s" .Values.watch.interval) }}
{{- range rest $container.args }}{{ if not (regexMatch "^--(on-)?timeout=" .) }}{{ $args = append $args . }}{{ end }}{{ end }}
{{- $probe := dict "httpGet" (dict "path" "/healthz" "port" "metrics") "timeoutSeconds" 5 }}
{{- $_ := set $container "args" $args }}
{{- $_ = set $container "ports" (list (dict "name" "metrics" "containerPort" $port)) }}
{{- $_ = set $container "livenessProbe" $probe }}
{{- $_ = set $container "readinessProbe" $probe }}
{{- $template := mergeOverwrite (include "helm-hook.podMetadata" . | fromJson) (dict "labels" $selector) }}
{{- with .Values.probe.objects }}{{ $_ := set $template.annotations "webhook-await/probes" (toJson . | sha256sum) }}{{ end }}
{{- $metadata := mergeOverwrite (include "helm-hook.metadata" (list . 0 dict) | fromYaml) (dict "labels" $selector "name" $name "namespace" .Release.Namespace) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata: {{- toYaml $template | nindent 6 }}
    spec: {{- toYaml $pod | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - name: metrics
      port: {{ $port }}
      targetPort: metrics
{{- if .Values.watch.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "helm-hook.monitoringMetadata" (list . .Values.watch.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  endpoints:
    - port: metrics
{{- end }}
{{- end }}
