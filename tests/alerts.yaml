# For `promtool test rules`, run by deploying.rs beside the rules that it extracts. Each alert is tested firing and quiet.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: trouble that lasts
    interval: 1m
    input_series:
      - { series: 'decocast_site_dead_letters{namespace="sites-acme",decofile="k3x9f2",reason="MissingReloadToken",pod="a"}', values: 2x30 }
      - { series: 'decocast_site_dead_letters{namespace="sites-acme",decofile="k3x9f2",reason="MissingReloadToken",pod="b"}', values: 2x30 }
      - { series: 'decocast_rate_limited_total{source="pod"}', values: 0+3x30 }
      - { series: decocast_backlog, values: 0+40x30 }
      - { series: 'decocast_site_stale_pods{namespace="",decofile=""}', values: 2x30 }
      - { series: 'decocast_storage_used_ratio{store="publish"}', values: 0.85x30 }
      - { series: decocast_storage_refusals_total, values: 0+1x30 }
      - { series: 'decocast_pods_notified{namespace="sites-acme",decofile="k3x9f2"}', values: 0x30 }
      - { series: 'decocast_ready{pod="a"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: DecocastDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning, namespace: sites-acme, decofile: k3x9f2, reason: MissingReloadToken }
            exp_annotations:
              summary: "sites-acme/k3x9f2: 2 dead-lettered as MissingReloadToken"
              runbook_url: docs/runbook.md#decocastdeadletters
      - eval_time: 25m
        alertname: DecocastStalePods
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Further sites: 2 of the pods serve other content than is wanted"
              runbook_url: docs/runbook.md#decocaststalepods
    promql_expr_test:
      - eval_time: 25m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="DecocastDeadLetters"}', value: 1 }
          - { labels: '{alertname="DecocastRateLimited"}', value: 1 }
          - { labels: '{alertname="DecocastBacklogGrowing"}', value: 1 }
          - { labels: '{alertname="DecocastSiteNotNotified"}', value: 1 }
          - { labels: '{alertname="DecocastStalePods"}', value: 1 }
          - { labels: '{alertname="DecocastStorageFilling"}', value: 1 }
          - { labels: '{alertname="DecocastStorageFull"}', value: 1 }
          - { labels: '{alertname="DecocastNoWorker"}', value: 1 }

  - name: trouble that passes, and a backlog that drains
    interval: 1m
    input_series:
      - { series: 'decocast_site_dead_letters{namespace="sites-acme",decofile="k3x9f2",reason="RateLimited"}', values: 0 1 1 0x30 }
      - { series: 'decocast_rate_limited_total{source="pod"}', values: 0+50x3 150x30 }
      - { series: decocast_backlog, values: 5000-100x30 }
      - { series: 'decocast_site_stale_pods{namespace="a",decofile="b"}', values: 3x7 stale }
      - { series: 'decocast_site_stale_pods{namespace="a",decofile="c"}', values: _x7 3x7 stale }
      - { series: 'decocast_storage_used_ratio{store="publish"}', values: 0.7 0.9 0.9 0.7x30 }
      - { series: decocast_storage_refusals_total, values: 4x30 }
      - { series: 'decocast_pods_notified{namespace="sites-acme",decofile="k3x9f2"}', values: 1 0x5 1x30 }
      - { series: 'decocast_ready{pod="a"}', values: 0x30 }
      - { series: 'decocast_ready{pod="b"}', values: 1 0 0 1x30 }
    promql_expr_test:
      - eval_time: 30m
        expr: count_over_time(ALERTS{alertstate="firing"}[30m])
        exp_samples: []

  - name: no worker at all
    interval: 1m
    input_series:
      - { series: decocast_ready, values: 1 1 stale }
    promql_expr_test:
      - eval_time: 10m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="DecocastNoWorker"}', value: 1 }

  - name: a hold that is lifted, and one that is not
    interval: 1m
    input_series:
      - { series: decocast_open_ended_holds, values: 1x600 0x10 1x730 }
    promql_expr_test:
      - eval_time: 21h
        expr: count_over_time(ALERTS{alertname="DecocastHoldForgotten",alertstate="firing"}[21h])
        exp_samples: []
      - eval_time: 22h20m
        expr: count by (alertname) (ALERTS{alertname="DecocastHoldForgotten",alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="DecocastHoldForgotten"}', value: 1 }

  - name: a quarter of the publishes are slow or fail
    interval: 1m
    input_series:
      - { series: 'decocast_publish_latency_seconds_bucket{outcome="delivered",le="5.0"}', values: 0+6x90 }
      - { series: 'decocast_publish_latency_seconds_count{outcome="delivered"}', values: 0+7x90 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="NotificationFailed"}', values: 0+1x90 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="ContentRefused"}', values: 0+9x90 }
    alert_rule_test:
      - eval_time: 80m
        alertname: DecocastPublishesLate
        exp_alerts:
          - exp_labels: { severity: critical, window: 1h }
            exp_annotations:
              summary: Only 75% of publishes were live within 5 s over 1h
              runbook_url: docs/runbook.md#decocastpublisheslate

  - name: a tenth are slow for hours
    interval: 1m
    input_series:
      - { series: 'decocast_publish_latency_seconds_bucket{outcome="delivered",le="5.0"}', values: 0+9x400 }
      - { series: 'decocast_publish_latency_seconds_count{outcome="delivered"}', values: 0+10x400 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="NotificationFailed"}', values: 0x400 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="ContentRefused"}', values: 0x400 }
    alert_rule_test:
      - eval_time: 390m
        alertname: DecocastPublishesLate
        exp_alerts:
          - exp_labels: { severity: critical, window: 6h }
            exp_annotations:
              summary: Only 90% of publishes were live within 5 s over 6h
              runbook_url: docs/runbook.md#decocastpublisheslate

  - name: editors make many mistakes, and few publishes are slow
    interval: 1m
    input_series:
      - { series: 'decocast_publish_latency_seconds_bucket{outcome="delivered",le="5.0"}', values: 0+99x180 }
      - { series: 'decocast_publish_latency_seconds_count{outcome="delivered"}', values: 0+100x180 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="NotificationFailed"}', values: 0x180 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="ContentRefused"}', values: 0+50x180 }
    promql_expr_test:
      - eval_time: 3h
        expr: count_over_time(ALERTS{alertname="DecocastPublishesLate"}[3h])
        exp_samples: []

  - name: one of three publishes in a quiet night is slow
    interval: 1m
    input_series:
      - { series: 'decocast_publish_latency_seconds_bucket{outcome="delivered",le="5.0"}', values: 0x60 2x120 }
      - { series: 'decocast_publish_latency_seconds_count{outcome="delivered"}', values: 0x60 3x120 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="NotificationFailed"}', values: 0x180 }
      - { series: 'decocast_events_total{outcome="dead_lettered",reason="ContentRefused"}', values: 0x180 }
    promql_expr_test:
      - eval_time: 3h
        expr: count_over_time(ALERTS{alertname="DecocastPublishesLate"}[3h])
        exp_samples: []
