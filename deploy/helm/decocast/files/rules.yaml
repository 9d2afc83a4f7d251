# Every worker reports the same cluster-wide gauges, so those are taken with max and never summed.
# Put the address at which you serve the docs before each runbook_url.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: decocast
  namespace: decocast
spec:
  groups:
    - name: decocast
      rules:
        - alert: DecocastDeadLetters
          expr: max by (reason) (decocast_dead_letters) > 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: "Open dead letters for {{ $labels.reason }}: {{ $value }}"
            runbook_url: docs/runbook.md#decocastdeadletters
        - alert: DecocastRateLimited
          expr: sum by (source) (rate(decocast_rate_limited_total[6m])) > 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "Publishes keep being deferred by 429s ({{ $labels.source }})"
            runbook_url: docs/runbook.md#decocastratelimited
        - alert: DecocastBacklogGrowing
          expr: max(decocast_backlog) > 100 and max(decocast_backlog) > max(decocast_backlog offset 5m)
          for: 10m
          labels: { severity: critical }
          annotations:
            summary: Publishes arrive faster than they finish
            runbook_url: docs/runbook.md#decocastbackloggrowing
        - alert: DecocastSiteNotNotified
          expr: max by (namespace, decofile) (decocast_pods_notified) == 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.decofile }} may be serving old content"
            runbook_url: docs/runbook.md#decocastsitenotnotified
        - alert: DecocastStalePods
          expr: max(decocast_stale_pods) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: "Pods that serve other content than is wanted: {{ $value }}"
            runbook_url: docs/runbook.md#decocaststalepods
        - alert: DecocastHoldForgotten
          expr: max(decocast_open_ended_holds) > 0
          for: 12h
          labels: { severity: warning }
          annotations:
            summary: "Sites that are frozen, so that their publishes wait: {{ $value }}"
            runbook_url: docs/runbook.md#decocastholdforgotten
        - alert: DecocastStorageFilling
          expr: max by (store) (decocast_storage_used_ratio) > 0.8
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: "NATS storage for {{ $labels.store }} is {{ $value | humanizePercentage }} full"
            runbook_url: docs/runbook.md#decocaststoragefilling
        - alert: DecocastStorageFull
          expr: sum(increase(decocast_storage_refusals_total[5m])) > 0 or max(decocast_storage_used_ratio) > 0.98
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: NATS has no room left, so publishes are refused or cannot finish
            runbook_url: docs/runbook.md#decocaststoragefull
        - alert: DecocastNoWorker
          expr: absent(decocast_ready == 1)
          for: 3m
          labels: { severity: critical }
          annotations:
            summary: No worker is ready, so no publish goes live
            runbook_url: docs/runbook.md#decocastnoworker
