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
          expr: max by (namespace, decofile, reason) (decocast_site_dead_letters) > 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: >-
              {{ if $labels.decofile }}{{ $labels.namespace }}/{{ $labels.decofile }}{{ else }}Further sites{{ end }}:
              {{ $value }} dead-lettered as {{ $labels.reason }}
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
          expr: max by (namespace, decofile) (decocast_site_stale_pods) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: >-
              {{ if $labels.decofile }}{{ $labels.namespace }}/{{ $labels.decofile }}{{ else }}Further sites{{ end }}:
              {{ $value }} of the pods serve other content than is wanted
            runbook_url: docs/runbook.md#decocaststalepods
        - alert: DecocastHoldForgotten
          expr: max(decocast_open_ended_holds) > 0
          for: 12h
          labels: { severity: warning }
          annotations:
            summary: "Holds that have no end, so that publishes wait: {{ $value }}"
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
        - alert: DecocastPublishesLate
          # The objective allows 1% to be late. 14.4% spends a month's allowance in two days, and 6% in five.
          expr: |
            (
              decocast:live_within_5s:ratio{window="1h"} < 1 - 0.144
              and on () decocast:live_within_5s:ratio{window="5m"} < 1 - 0.144
              and on () sum_over_time(decocast:publishes_late:rate5m[1h]) * 60 >= 5
            ) or on () (
              decocast:live_within_5s:ratio{window="6h"} < 1 - 0.06
              and on () decocast:live_within_5s:ratio{window="30m"} < 1 - 0.06
              and on () sum_over_time(decocast:publishes_late:rate5m[6h]) * 60 >= 5
            )
          for: 2m
          labels: { severity: critical }
          annotations:
            summary: "Only {{ $value | humanizePercentage }} of publishes were live within 5 s over {{ $labels.window }}"
            runbook_url: docs/runbook.md#decocastpublisheslate
    - name: decocast-objective
      # The alert counts late publishes by this interval.
      interval: 1m
      rules:
        - record: decocast:publishes_in_time:rate5m
          expr: sum(rate(decocast_publish_latency_seconds_bucket{outcome="delivered",le="5.0"}[5m]))
        # Content that the guard or a canary stops is not meant to go live.
        - record: decocast:publishes_late:rate5m
          expr: |
            sum(rate(decocast_publish_latency_seconds_count{outcome=~"delivered|superseded"}[5m]))
            - sum(rate(decocast_publish_latency_seconds_bucket{outcome=~"delivered|superseded",le="5.0"}[5m]))
            + sum(rate(decocast_events_total{
                outcome="dead_lettered", reason!~"InvalidEvent|ContentRefused|CanaryFailed|StoppedElsewhere"
              }[5m]))
        - record: decocast:publishes_counted:rate5m
          expr: decocast:publishes_in_time:rate5m + decocast:publishes_late:rate5m
        - record: decocast:live_within_5s:ratio
          labels: { window: 5m }
          expr: decocast:publishes_in_time:rate5m / (decocast:publishes_counted:rate5m > 0)
        - record: decocast:live_within_5s:ratio
          labels: { window: 30m }
          expr: |
            sum_over_time(decocast:publishes_in_time:rate5m[30m])
            / (sum_over_time(decocast:publishes_counted:rate5m[30m]) > 0)
        - record: decocast:live_within_5s:ratio
          labels: { window: 1h }
          expr: |
            sum_over_time(decocast:publishes_in_time:rate5m[1h])
            / (sum_over_time(decocast:publishes_counted:rate5m[1h]) > 0)
        - record: decocast:live_within_5s:ratio
          labels: { window: 6h }
          expr: |
            sum_over_time(decocast:publishes_in_time:rate5m[6h])
            / (sum_over_time(decocast:publishes_counted:rate5m[6h]) > 0)
