# Read by `promtool test rules`. Each alert fires once here, beside a case in which it must not.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: hosts
    interval: 1m
    input_series:
      - {series: 'fabriclog_hosts_needing_action{host="n1",action="drain"}', values: 1x70}
      - {series: 'fabriclog_hosts_needing_action{host="n2",action="repair"}', values: 1x70}
      - {series: 'fabriclog_hosts_needing_action{host="n3",action="watch"}', values: 1x70}
    alert_rule_test:
      - alertname: FabriclogHostNeedsDraining
        eval_time: 2m
        exp_alerts:
          - exp_labels: {host: n1, action: drain, severity: critical}
            exp_annotations:
              summary: n1 has a fatal fault, and is still in service.
              description: "`fabriclog hosts` says why, and prints the command that drains it."
      - {alertname: FabriclogHostNeedsRepair, eval_time: 50m}
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing", host!=""})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="FabriclogHostNeedsDraining",host="n1"}', value: 1}
          - {labels: '{alertname="FabriclogHostNeedsRepair",host="n2"}', value: 1}

  - name: a new incident or reject alerts for a while, and old ones do not
    interval: 1m
    input_series:
      - {series: 'fabriclog_incidents{verdict="hardware"}', values: 7x20 8x100}
      - {series: 'fabriclog_incidents{verdict="software"}', values: 0+1x120}
      - {series: fabriclog_rejects, values: 3x20 4x100}
      - {series: fabriclog_healthy, values: 1x120}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 19m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="FabriclogHardwareIncident"}', value: 1}
          - {labels: '{alertname="FabriclogRecordsRejected"}', value: 1}
      - {expr: ALERTS, eval_time: 90m}

  - name: pools
    interval: 1m
    input_series:
      - {series: 'fabriclog_pool_bytes{pool="a"}', values: 100x20}
      - {series: 'fabriclog_pool_held_bytes{pool="a"}', values: 97x20}
      - {series: 'fabriclog_pool_bytes{pool="b"}', values: 100x20}
      - {series: 'fabriclog_pool_held_bytes{pool="b"}', values: 97x5 90x15}
    alert_rule_test:
      - alertname: FabriclogPoolNearlyFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: Allocations hold 97% of a.
              description: "`fabriclog state --resource` with its name lists the holders."

  - name: the recorder's troubles alert only if they last
    interval: 1m
    input_series:
      - {series: 'fabriclog_silent_sources{source="kernel@n1"}', values: 1x40}
      - {series: 'fabriclog_blind_sources{source="slurm",stream="sacct"}', values: 1x40}
      - {series: fabriclog_awaited_gaps, values: 2x40}
      - {series: fabriclog_lag_records, values: 2000000x40}
      - {series: fabriclog_cluster_measured_timestamp_seconds, values: 0x40}
      - {series: fabriclog_healthy, values: 0x40}
      - {series: fabriclog_upkeep_stalled, values: 1x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="FabriclogSourceSilent"}', value: 1}
          - {labels: '{alertname="FabriclogSourceBlind"}', value: 1}
          - {labels: '{alertname="FabriclogEventsMissing"}', value: 1}
          - {labels: '{alertname="FabriclogProjectorBehind"}', value: 1}
          - {labels: '{alertname="FabriclogSeriesStale"}', value: 1}
          - {labels: '{alertname="FabriclogRetentionStalled"}', value: 1}
          - {labels: '{alertname="FabriclogProjectorDown"}', value: 1}

  - name: a busy projector is quiet, and one that has vanished is down
    interval: 1m
    input_series:
      - {series: fabriclog_healthy, values: 1x40 stale}
      - {series: fabriclog_lag_records, values: 2000000x10 0 2000000x10 0 2000000x10 0x8 stale}
      - {series: fabriclog_cluster_measured_timestamp_seconds, values: 0+60x40 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 32m}
      - expr: count by (alertname) (ALERTS)
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="FabriclogProjectorDown"}', value: 1}
