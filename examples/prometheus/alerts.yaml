# Alert rules for Offtake. Check them with: promtool test rules alerts_test.yaml
# They take the scrape job to be named "offtake". Every intake gives the same gauges, hence `max`.
groups:
  - name: offtake-sources
    rules:
      - alert: OfftakeSourceStale
        # Set the hour to more than your longest sync takes.
        expr: time() - max without (instance) (offtake_source_due_timestamp_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} was due to sync over an hour ago, and has not succeeded."
      - alert: OfftakeLogHeldBack
        expr: max without (instance, table) (offtake_table_log_held_bytes) > 10 * 1024 ^ 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The database of {{ $labels.source }} keeps over 10 GiB of log for it."
  - name: offtake-service
    rules:
      - alert: OfftakeProcessDown
        expr: up{job="offtake"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: OfftakeJobsFailing
        expr: sum(increase(offtake_events_total{type="offtake.job.failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs have failed. See: offtake jobs list --status failed"
      - alert: OfftakeTasksRetrying
        expr: sum(increase(offtake_events_total{type="offtake.task.retried"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A source or the store is flaky, or workers keep dying.
      - alert: OfftakeCallbacksLost
        expr: sum(increase(offtake_callbacks_total{outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A callback was given up. The planner's log names its job.
      - alert: OfftakeDeadLetters
        expr: sum(increase(offtake_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A publisher sends what is not a request.
      - alert: OfftakeApiFailing
        # A 502 is the fault of a caller's source.
        expr: sum(rate(offtake_http_requests_total{status=~"500|503"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The API keeps answering 500 or 503.
