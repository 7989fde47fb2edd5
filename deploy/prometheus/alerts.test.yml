# Run with `promtool test rules deploy/prometheus/alerts.test.yml`. Each alert has a case that must stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 15s
tests:
  - name: one replica fails, and later the other
    interval: 15s
    input_series:
      - { series: 'up{job="contextcodec", instance="a"}', values: 1x4 0x60 }
      - { series: 'up{job="contextcodec", instance="b"}', values: 1x24 0x40 }
    alert_rule_test:
      - { eval_time: 2m, alertname: ReplicaDown, exp_alerts: [] }
      - { eval_time: 5m, alertname: ServiceDown, exp_alerts: [] }
      - eval_time: 5m
        alertname: ReplicaDown
        exp_alerts:
          - exp_labels: { instance: a, job: contextcodec, severity: ticket }
            exp_annotations:
              summary: a does not answer.
              runbook: docs/reference/runbook.md#replicadown
      - eval_time: 8m
        alertname: ServiceDown
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No replica answers.
              runbook: docs/reference/runbook.md#servicedown
  - name: only a starved replica with calls pages
    interval: 15s
    input_series:
      - { series: 'contextcodec_delay_seconds_bucket{instance="a", stage="cpu_wait", le="0.04"}', values: 0+700x20 }
      - { series: 'contextcodec_delay_seconds_count{instance="a", stage="cpu_wait"}', values: 0+750x20 }
      - { series: 'contextcodec_sessions{instance="a", mode="room"}', values: 2x20 }
      - { series: 'contextcodec_delay_seconds_bucket{instance="b", stage="cpu_wait", le="0.04"}', values: 0+748x20 }
      - { series: 'contextcodec_delay_seconds_count{instance="b", stage="cpu_wait"}', values: 0+750x20 }
      - { series: 'contextcodec_sessions{instance="b", mode="room"}', values: 2x20 }
      - { series: 'contextcodec_delay_seconds_bucket{instance="idle", stage="cpu_wait", le="0.04"}', values: 0+700x20 }
      - { series: 'contextcodec_delay_seconds_count{instance="idle", stage="cpu_wait"}', values: 0+750x20 }
      - { series: 'contextcodec_sessions{instance="idle", mode="room"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 4m
        alertname: CpuStarved
        exp_alerts:
          - exp_labels: { instance: a, severity: page }
            exp_annotations:
              summary: Calls on a wait over 40 ms for the CPU.
              runbook: docs/reference/runbook.md#cpustarved
  - name: 2 % of frames are overdue, but not 0.5 % or none of none
    interval: 15s
    input_series:
      - { series: 'contextcodec_overdue_frames_total{instance="a"}', values: 0+20x20 }
      - { series: 'contextcodec_live_frames_total{instance="a"}', values: 0+1000x20 }
      - { series: 'contextcodec_overdue_frames_total{instance="b"}', values: 0+5x20 }
      - { series: 'contextcodec_live_frames_total{instance="b"}', values: 0+1000x20 }
      - { series: 'contextcodec_overdue_frames_total{instance="idle"}', values: 0+0x20 }
      - { series: 'contextcodec_live_frames_total{instance="idle"}', values: 0+0x20 }
    alert_rule_test:
      - eval_time: 4m
        alertname: FramesOverdue
        exp_alerts:
          - exp_labels: { instance: a, severity: page }
            exp_annotations:
              summary: Over 1 % of frames on a miss the deadline.
              runbook: docs/reference/runbook.md#framesoverdue
  - name: one bad call of two, then five of a hundred, then thirty
    interval: 15s
    input_series:
      - { series: 'contextcodec_troubled_calls', values: 1x24 5x24 30x24 }
      - { series: 'contextcodec_sessions{mode="room"}', values: 2x24 100x49 }
    alert_rule_test:
      - { eval_time: 5m, alertname: ManyCallsInTrouble, exp_alerts: [] }
      - { eval_time: 11m, alertname: ManyCallsInTrouble, exp_alerts: [] }
      - eval_time: 17m
        alertname: ManyCallsInTrouble
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: Over a fifth of calls are stalled, choppy or silent.
              runbook: docs/reference/runbook.md#manycallsintrouble
  - name: steady refusals page, and one burst does not
    interval: 15s
    input_series:
      - { series: 'contextcodec_closes_total{instance="a", reason="busy"}', values: 0+1x40 }
      - { series: 'contextcodec_closes_total{instance="b", reason="busy"}', values: 0 0 50x38 }
    alert_rule_test:
      - eval_time: 7m
        alertname: RefusingCalls
        exp_alerts:
          - exp_labels: { instance: a, reason: busy, severity: page }
            exp_annotations:
              summary: a keeps refusing calls.
              runbook: docs/reference/runbook.md#refusingcalls
  - name: load
    interval: 15s
    input_series:
      - { series: 'contextcodec_load_ratio{instance="a"}', values: 0.9x60 }
      - { series: 'contextcodec_load_ratio{instance="b"}', values: 0.8x60 }
    alert_rule_test:
      - eval_time: 12m
        alertname: NearCapacity
        exp_alerts:
          - exp_labels: { instance: a, severity: ticket }
            exp_annotations:
              summary: a is over 85 % of its capacity.
              runbook: docs/reference/runbook.md#nearcapacity
  - name: an internal error, among clients that vanish
    interval: 15s
    input_series:
      - { series: 'contextcodec_closes_total{instance="a", reason="internal"}', values: 0x8 1x60 }
      - { series: 'contextcodec_closes_total{instance="a", reason="vanished"}', values: 0+1x68 }
    alert_rule_test:
      - { eval_time: 1m, alertname: InternalErrors, exp_alerts: [] }
      - eval_time: 3m
        alertname: InternalErrors
        exp_alerts:
          - exp_labels: { instance: a, reason: internal, severity: ticket }
            exp_annotations:
              summary: A fault in a ended a call.
              runbook: docs/reference/runbook.md#internalerrors
  - name: a deploy of a model that never finishes
    interval: 15s
    input_series:
      - { series: 'contextcodec_build_info{instance="a", model="old"}', values: 1x60 }
      - { series: 'contextcodec_build_info{instance="b", model="new"}', values: 1x60 }
    alert_rule_test:
      - { eval_time: 5m, alertname: MixedModels, exp_alerts: [] }
      - eval_time: 11m
        alertname: MixedModels
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: The replicas run different models.
              runbook: docs/reference/runbook.md#mixedmodels
