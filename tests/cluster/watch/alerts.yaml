# promtool's tests of the chart's alerts, for release w in namespace monitoring. A value stands for each minute.
rule_files: [alerts.json]
tests:
  - name: a webhook that stays down fires whatever its cause, and a blip or a lost cluster does not
    interval: 1m
    input_series:
      - series: webhook_await_ready{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="down"}
        values: 1 0 0 0
      - series: webhook_await_failing{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="down",cause="no-pods"}
        values: _ 1 stale
      - series: webhook_await_failing{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="down",cause="pods-not-ready"}
        values: _ _ 1 1
      - series: webhook_await_ready{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="blip"}
        values: 1 0 1 0
      - series: webhook_await_ready{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="unseen"}
        values: 0 0 0 0
      - series: webhook_await_failing{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="unseen",cause="cluster-unreachable"}
        values: 1 1 1 1
      - series: webhook_await_ready{namespace="other",service="w-helm-hook",target="vwc/a",webhook="elsewhere"}
        values: 0 0 0 0
    alert_rule_test:
      - {eval_time: 2m, alertname: WebhookFailing}
      - eval_time: 3m
        alertname: WebhookFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: monitoring, service: w-helm-hook, target: vwc/a, webhook: down}
            exp_annotations:
              summary: The webhook down of vwc/a does not work for the API server.
              description: "For the cause and the fix, run: webhook-await check vwc/a"

  - name: only an overdue certificate fires
    interval: 1m
    input_series:
      - series: webhook_await_certificate_overdue{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="overdue"}
        values: 1x20
      - series: webhook_await_certificate_overdue{namespace="monitoring",service="w-helm-hook",target="vwc/a",webhook="renewed"}
        values: 1x5 0x15
    alert_rule_test:
      - eval_time: 16m
        alertname: WebhookCertificateOverdue
        exp_alerts:
          - exp_labels: {severity: warning, namespace: monitoring, service: w-helm-hook, target: vwc/a, webhook: overdue}
            exp_annotations:
              summary: A certificate of the webhook overdue should have been renewed by now.
              description: "For its end and the fix, run: webhook-await audit vwc/a"

  - name: a watcher is blind when it says so, and when it says nothing
    interval: 1m
    input_series:
      - series: webhook_await_blind{namespace="monitoring",service="w-helm-hook"}
        values: 0x9 1x9 0x9 stale
    alert_rule_test:
      - {eval_time: 14m, alertname: WebhookWatcherBlind}
      - eval_time: 16m
        alertname: WebhookWatcherBlind
        exp_alerts: &blind
          - exp_labels: {severity: warning, namespace: monitoring, service: w-helm-hook}
            exp_annotations:
              summary: The webhook watcher is down, is not scraped, or cannot read the cluster.
              description: "For the reason, run: kubectl logs -n monitoring deployment/w-helm-hook"
      - {eval_time: 29m, alertname: WebhookWatcherBlind}
      - {eval_time: 36m, alertname: WebhookWatcherBlind, exp_alerts: *blind}
