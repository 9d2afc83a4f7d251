# For `promtool test rules`, run by deploying.rs beside the rules that it extracts. Each alert is tested firing and quiet.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: trouble that lasts
    interval: 1m
    input_series:
      - { series: 'decocast_dead_letters{reason="MissingReloadToken",pod="a"}', values: 2x30 }
      - { series: 'decocast_dead_letters{reason="MissingReloadToken",pod="b"}', values: 2x30 }
      - { series: 'decocast_rate_limited_total{source="pod"}', values: 0+3x30 }
      - { series: decocast_backlog, values: 0+40x30 }
      - { series: decocast_stale_pods, values: 2x30 }
      - { series: 'decocast_storage_used_ratio{store="publish"}', values: 0.85x30 }
      - { series: decocast_storage_refusals_total, values: 0+1x30 }
      - { series: 'decocast_pods_notified{namespace="sites-acme",decofile="k3x9f2"}', values: 0x30 }
      - { series: 'decocast_ready{pod="a"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: DecocastDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning, reason: MissingReloadToken }
            exp_annotations:
              summary: "Open dead letters for MissingReloadToken: 2"
              runbook_url: docs/runbook.md#decocastdeadletters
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
      - { series: 'decocast_dead_letters{reason="RateLimited"}', values: 0 1 1 0x30 }
      - { series: 'decocast_rate_limited_total{source="pod"}', values: 0+50x3 150x30 }
      - { series: decocast_backlog, values: 5000-100x30 }
      - { series: decocast_stale_pods, values: 0 3x4 0x30 }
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
