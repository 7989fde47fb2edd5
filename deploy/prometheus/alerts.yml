# No rule reads the network's delay: a satellite's is long, and is no fault.
groups:
  - name: contextcodec
    rules:
      - alert: ServiceDown
        expr: absent(up{job="contextcodec"} == 1)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No replica answers.
          runbook: docs/reference/runbook.md#servicedown

      - alert: ReplicaDown
        expr: up{job="contextcodec"} == 0
        for: 2m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/reference/runbook.md#replicadown

      - alert: CpuStarved
        expr: |
          sum by (instance) (rate(contextcodec_delay_seconds_bucket{stage="cpu_wait", le="0.04"}[1m]))
            / sum by (instance) (rate(contextcodec_delay_seconds_count{stage="cpu_wait"}[1m])) < 0.99
          and sum by (instance) (contextcodec_sessions) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Calls on {{ $labels.instance }} wait over 40 ms for the CPU."
          runbook: docs/reference/runbook.md#cpustarved

      - alert: FramesOverdue
        expr: rate(contextcodec_overdue_frames_total[1m]) / rate(contextcodec_live_frames_total[1m]) > 0.01
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Over 1 % of frames on {{ $labels.instance }} miss the deadline."
          runbook: docs/reference/runbook.md#framesoverdue

      - alert: ManyCallsInTrouble
        expr: |
          sum(avg_over_time(contextcodec_troubled_calls[1m])) >= 3
          and sum(avg_over_time(contextcodec_troubled_calls[1m])) / sum(avg_over_time(contextcodec_sessions[1m])) > 0.2
        for: 3m
        labels: { severity: page }
        annotations:
          summary: Over a fifth of calls are stalled, choppy or silent.
          runbook: docs/reference/runbook.md#manycallsintrouble

      - alert: RefusingCalls
        expr: increase(contextcodec_closes_total{reason="busy"}[5m]) > 0
        for: 6m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls."
          runbook: docs/reference/runbook.md#refusingcalls

      - alert: NearCapacity
        expr: avg_over_time(contextcodec_load_ratio[5m]) > 0.85
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} is over 85 % of its capacity."
          runbook: docs/reference/runbook.md#nearcapacity

      - alert: InternalErrors
        expr: increase(contextcodec_closes_total{reason="internal"}[10m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "A fault in {{ $labels.instance }} ended a call."
          runbook: docs/reference/runbook.md#internalerrors

      - alert: MixedModels
        expr: count(count by (model) (contextcodec_build_info)) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The replicas run different models.
          runbook: docs/reference/runbook.md#mixedmodels
