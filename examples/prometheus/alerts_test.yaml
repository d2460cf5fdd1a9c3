rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      # Both were due ten minutes in. Only crm then synced, which moved its gauge on by a day.
      - {series: 'offtake_source_due_timestamp_seconds{source="shop",instance="a"}', values: 600x90}
      - {series: 'offtake_source_due_timestamp_seconds{source="shop",instance="b"}', values: 600x90}
      - {series: 'offtake_source_due_timestamp_seconds{source="crm"}', values: 600x20 87000x70}
      - {series: 'offtake_table_log_held_bytes{source="shop",table="a"}', values: 2e10x90}
      - {series: 'offtake_table_log_held_bytes{source="shop",table="b"}', values: 2e10x90}
      - {series: 'offtake_table_log_held_bytes{source="crm",table="a"}', values: 1e6x90}
      - {series: 'offtake_events_total{type="offtake.job.failed"}', values: 0x30 1x60}
    alert_rule_test:
      - {eval_time: 65m, alertname: OfftakeSourceStale, exp_alerts: []}
      - eval_time: 75m
        alertname: OfftakeSourceStale
        exp_alerts:
          - exp_labels: {source: shop, severity: warning}
            exp_annotations:
              summary: shop was due to sync over an hour ago, and has not succeeded.
      - eval_time: 20m
        alertname: OfftakeLogHeldBack
        exp_alerts:
          - exp_labels: {source: shop, severity: warning}
            exp_annotations:
              summary: The database of shop keeps over 10 GiB of log for it.
      - eval_time: 35m
        alertname: OfftakeJobsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Jobs have failed. See: offtake jobs list --status failed"
      - {eval_time: 60m, alertname: OfftakeJobsFailing, exp_alerts: []}
