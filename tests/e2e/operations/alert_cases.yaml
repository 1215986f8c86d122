# For `promtool test rules`.
rule_files: [../../../charts/recibo/files/alerts.yaml]
tests:
  - name: a sound mesh, with a specialist scaled to zero and a ledger that was replaced
    interval: 1m
    input_series:
      - {series: 'recibo_questions_open{pod="old"}', values: 4x10 stale}
      - {series: 'recibo_questions_open{pod="new"}', values: _x9 4x30}
      - {series: 'recibo_messages_set_aside{pod="old"}', values: 7x10 stale}
      - {series: 'recibo_messages_set_aside{pod="new"}', values: _x9 7x30}
      - {series: 'recibo_executions_runnable{flow="f", pod="a"}', values: 60x40}
      - {series: 'recibo_executions_runnable{flow="f", pod="b"}', values: 60x40}
      - {series: 'recibo_orchestrators{flow="f"}', values: 2x40}
      - {series: 'recibo_workers{capability="idle"}', values: 0x40}
      - {series: 'recibo_calls_waiting{capability="idle"}', values: 0x40}
      - {series: 'recibo_call_seconds_count{capability="c", state="completed"}', values: 0+100x40}
      - {series: 'recibo_call_seconds_count{capability="c", state="failed"}', values: 0+1x40}
      - {series: 'recibo_call_retries_total{capability="c"}', values: 0+5x40}
      - {series: 'recibo_workers_stalled{capability="c"}', values: 0x40}
      - {series: 'recibo_handlers_overdue{capability="c"}', values: 0x40}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[1h])", eval_time: 35m, exp_samples: []}
  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'recibo_questions_open{namespace="gone"}', values: 0x10 stale}
      - {series: 'recibo_questions_open{namespace="here"}', values: 0x40}
      - {series: 'recibo_calls_in_doubt{capability="c", pod="a"}', values: 1x40}
      - {series: 'recibo_calls_in_doubt{capability="c", pod="b"}', values: 1x40}
      - {series: recibo_executions_needing_attention, values: 1x40}
      - {series: recibo_audit_key_missing, values: 1x40}
      - {series: recibo_audit_delay_seconds, values: 0+60x40}
      - {series: recibo_messages_set_aside, values: 0+1x40}
      - {series: 'recibo_executions_runnable{flow="f"}', values: 101x40}
      - {series: 'recibo_orchestrators{flow="f"}', values: 0x40}
      - {series: 'recibo_workers{capability="none"}', values: 0x40}
      - {series: 'recibo_calls_waiting{capability="none"}', values: 1x40}
      - {series: 'recibo_oldest_waiting_call_seconds{capability="none"}', values: 0+60x40}
      - {series: 'recibo_workers{capability="c"}', values: 1x40}
      - {series: 'recibo_workers_stalled{capability="c"}', values: 1x40}
      - {series: 'recibo_handlers_overdue{capability="c"}', values: 0x29 2 0x10}
      - {series: 'recibo_event_loop_blocks_total{name="once", location="a.py:1"}', values: _x30 1x10}
      - {series: 'recibo_event_loop_blocks_total{name="often", location="a.py:2"}', values: 1+1x40}
      - {series: 'recibo_event_loop_blocks_total{name="long ago", location="a.py:3"}', values: 1x40}
      - {series: 'recibo_oldest_waiting_call_seconds{capability="c"}', values: 0+60x40}
      - {series: 'recibo_call_seconds_count{capability="c", state="completed"}', values: 0+10x40}
      - {series: 'recibo_call_seconds_count{capability="c", state="failed"}', values: 0+10x40}
      - {series: 'recibo_call_retries_total{capability="c"}', values: 0+20x40}
      - {series: 'recibo_model_requests_total{engine="e", outcome="failed"}', values: 0+1x40}
      - {series: 'recibo_model_requests_total{engine="e", outcome="cached"}', values: 0+100x40}
      - {series: 'recibo_outbox_rows{outbox="o", state="rejected"}', values: 1x40}
      - {series: 'recibo_outbox_oldest_pending_seconds{outbox="o"}', values: 0+60x40}
      - {series: 'recibo_outbox_up{outbox="unreachable"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="ReciboEffectInDoubt"}', value: 1}
          - {labels: '{alertname="ReciboExecutionsNeedAttention"}', value: 1}
          - {labels: '{alertname="ReciboLedgerDown"}', value: 1}
          - {labels: '{alertname="ReciboNoOrchestrator"}', value: 1}
          - {labels: '{alertname="ReciboNoWorker"}', value: 1}
          - {labels: '{alertname="ReciboEventLoopBlocked"}', value: 2}
          - {labels: '{alertname="ReciboWorkerStalled"}', value: 1}
          - {labels: '{alertname="ReciboHandlersOverdue"}', value: 1}
          - {labels: '{alertname="ReciboMessagesSetAside"}', value: 1}
          - {labels: '{alertname="ReciboCallsWaitTooLong"}', value: 1}
          - {labels: '{alertname="ReciboExecutionBacklog"}', value: 1}
          - {labels: '{alertname="ReciboCallsFailing"}', value: 1}
          - {labels: '{alertname="ReciboCallsRetrying"}', value: 1}
          - {labels: '{alertname="ReciboModelFailing"}', value: 1}
          - {labels: '{alertname="ReciboAuditKeyMissing"}', value: 1}
          - {labels: '{alertname="ReciboAuditLogStalled"}', value: 1}
          - {labels: '{alertname="ReciboOutboxRowsRejected"}', value: 1}
          - {labels: '{alertname="ReciboOutboxStalled"}', value: 2}
  - name: no ledger ever reported
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="ReciboLedgerDown"}', value: 1}]
