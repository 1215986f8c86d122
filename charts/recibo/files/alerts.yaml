# Prometheus rules. docs/operations/runbook.md has an entry for each alert.
# Every ledger replica reports the same gauges, so the rules use `max`. Counters are per replica, so they use `sum`.
groups:
  - name: recibo-people
    rules:
      - alert: ReciboEffectInDoubt
        expr: max by (namespace, job, capability) (recibo_calls_in_doubt) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "It is unknown whether {{ $value }} calls of {{ $labels.capability }} were applied."
          runbook: docs/operations/runbook.md#reciboeffectindoubt
      - alert: ReciboExecutionsNeedAttention
        expr: max by (namespace, job) (recibo_executions_needing_attention) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} executions need a person."
          runbook: docs/operations/runbook.md#reciboexecutionsneedattention
  - name: recibo-services
    rules:
      - alert: ReciboLedgerDown
        # The first operand detects a missing ledger in one of several meshes. The second stays true while no mesh has a
        # ledger.
        expr: |-
          (
            max by (namespace, job) (max_over_time(recibo_questions_open[1d]))
            unless max by (namespace, job) (recibo_questions_open)
          )
          or on () absent(recibo_questions_open)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No ledger reports. All of them are down, or PostgreSQL is.
          runbook: docs/operations/runbook.md#reciboledgerdown
      - alert: ReciboNoOrchestrator
        expr: max by (namespace, job, flow) (recibo_orchestrators) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No orchestrator runs {{ $labels.flow }}."
          runbook: docs/operations/runbook.md#recibonoorchestrator
      - alert: ReciboNoWorker
        # Zero workers is an error only while calls are waiting, because a specialist can be scaled to zero.
        expr: |-
          max by (namespace, job, capability) (recibo_calls_waiting) > 0
          and max by (namespace, job, capability) (recibo_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} calls wait for {{ $labels.capability }}, which has no worker."
          runbook: docs/operations/runbook.md#recibonoworker
      - alert: ReciboEventLoopBlocked
        # A series starts at 1, which `increase` misses, so the second operand selects new series.
        expr: |-
          sum by (namespace, job, name, location) (
            increase(recibo_event_loop_blocks_total[15m]) > 0
            or (recibo_event_loop_blocks_total unless last_over_time(recibo_event_loop_blocks_total[1h] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} blocked its event loop at {{ $labels.location }}."
          runbook: docs/operations/runbook.md#reciboeventloopblocked
      - alert: ReciboWorkerStalled
        # A stalled worker can't respond to a scrape, so the ledger reports this gauge.
        expr: max by (namespace, job, capability) (recibo_workers_stalled) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workers of {{ $labels.capability }} take no work."
          runbook: docs/operations/runbook.md#reciboworkerstalled
      - alert: ReciboHandlersOverdue
        # The gauge drops to zero at each restart of the worker, which would reset a `for` clause.
        expr: max by (namespace, job, capability) (max_over_time(recibo_handlers_overdue[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} handlers of {{ $labels.capability }} ran past their timeout."
          runbook: docs/operations/runbook.md#recibohandlersoverdue
      - alert: ReciboMessagesSetAside
        expr: delta((max by (namespace, job) (recibo_messages_set_aside))[15m:1m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages on NATS couldn't be read, or were refused.
          runbook: docs/operations/runbook.md#recibomessagessetaside
  - name: recibo-work
    rules:
      - alert: ReciboCallsWaitTooLong
        expr: |-
          max by (namespace, job, capability) (recibo_oldest_waiting_call_seconds) > 300
          and max by (namespace, job, capability) (recibo_workers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A call has waited {{ $value | humanizeDuration }} for {{ $labels.capability }}."
          runbook: docs/operations/runbook.md#recibocallswaittoolong
      - alert: ReciboExecutionBacklog
        expr: max by (namespace, job, flow) (recibo_executions_runnable) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} executions of {{ $labels.flow }} wait for an orchestrator."
          runbook: docs/operations/runbook.md#reciboexecutionbacklog
      - alert: ReciboCallsFailing
        expr: |-
          sum by (namespace, job, capability) (rate(recibo_call_seconds_count{state="failed"}[10m]))
          / sum by (namespace, job, capability) (rate(recibo_call_seconds_count[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.capability }} fail."
          runbook: docs/operations/runbook.md#recibocallsfailing
      - alert: ReciboCallsRetrying
        expr: |-
          sum by (namespace, job, capability) (rate(recibo_call_retries_total[10m]))
          / sum by (namespace, job, capability) (rate(recibo_call_seconds_count[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.capability }} often need another attempt."
          runbook: docs/operations/runbook.md#recibocallsretrying
      - alert: ReciboModelFailing
        expr: |-
          sum by (namespace, job, engine) (rate(recibo_model_requests_total{outcome="failed"}[10m]))
          / sum by (namespace, job, engine) (rate(recibo_model_requests_total{outcome=~"ok|failed"}[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.engine }} fail."
          runbook: docs/operations/runbook.md#recibomodelfailing
      - alert: ReciboAuditKeyMissing
        expr: max by (namespace, job) (recibo_audit_key_missing) > 0
        labels: {severity: warning}
        annotations:
          summary: "A ledger has no key to sign the audit log."
          runbook: docs/operations/runbook.md#reciboauditkeymissing
      - alert: ReciboAuditLogStalled
        expr: max by (namespace, job) (recibo_audit_delay_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An entry of the audit log has not been signed for {{ $value | humanizeDuration }}."
          runbook: docs/operations/runbook.md#reciboauditlogstalled
      - alert: ReciboOutboxRowsRejected
        expr: max by (namespace, job, outbox) (recibo_outbox_rows{state="rejected"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rows of the outbox {{ $labels.outbox }} were rejected."
          runbook: docs/operations/runbook.md#recibooutboxrowsrejected
      - alert: ReciboOutboxStalled
        expr: |-
          max by (namespace, job, outbox) (recibo_outbox_oldest_pending_seconds) > 300
          or max by (namespace, job, outbox) (recibo_outbox_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The outbox {{ $labels.outbox }} is not being relayed."
          runbook: docs/operations/runbook.md#recibooutboxstalled
