{{- if and .Values.enabled (eq .Values.mode "watch") .Values.watch.prometheusRule.enabled }}
{{- /* The labels that the Prometheus Operator gives the series of a ServiceMonitor. */}}
{{- $ours := printf "namespace=%q,service=%q" .Release.Namespace (include "helm-hook.fullname" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "helm-hook.monitoringMetadata" (list . .Values.watch.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: webhook-await
      rules:
        {{- /* Not webhook_await_failing, whose series changes with the cause and would start `for` again. */}}
        - alert: WebhookFailing
          expr: >-
            max by (namespace, service, target, webhook) (webhook_await_ready{ {{- $ours -}} }) == 0
            unless on (target, webhook) webhook_await_failing{ {{- $ours -}} ,cause="cluster-unreachable"}
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: {{ `The webhook {{ $labels.webhook }} of {{ $labels.target }} does not work for the API server.` | quote }}
            description: {{ `For the cause and the fix, run: webhook-await check {{ $labels.target }}` | quote }}
        - alert: WebhookCertificateOverdue
          expr: max by (namespace, service, target, webhook) (webhook_await_certificate_overdue{ {{- $ours -}} }) == 1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: {{ `A certificate of the webhook {{ $labels.webhook }} should have been renewed by now.` | quote }}
            description: {{ `For its end and the fix, run: webhook-await audit {{ $labels.target }}` | quote }}
        - alert: WebhookWatcherBlind
          expr: absent(webhook_await_blind{ {{- $ours -}} } == 0)
          for: 5m
          labels:
            severity: warning
            namespace: {{ .Release.Namespace | quote }}
            service: {{ include "helm-hook.fullname" . | quote }}
          annotations:
            summary: The webhook watcher is down, is not scraped, or cannot read the cluster.
            description: "For the reason, run: kubectl logs -n {{ .Release.Namespace }} deployment/{{ include "helm-hook.fullname" . }}"
{{- end }}
