# Alert rules on the /metrics of `fabriclog project --follow`. See docs/deploying.md.
groups:
  - name: fabriclog-cluster
    rules:
      - alert: FabriclogHostNeedsDraining
        expr: fabriclog_hosts_needing_action{action="drain"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} has a fatal fault, and is still in service."
          description: "`fabriclog hosts` says why, and prints the command that drains it."

      - alert: FabriclogHostNeedsRepair
        expr: fabriclog_hosts_needing_action{action="repair"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} is out of service, or fails again and again."
          description: "`fabriclog hosts` says why."

      # A switch or a power feed is no host, so only this tells of it.
      - alert: FabriclogHardwareIncident
        expr: delta(fabriclog_incidents{verdict="hardware"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Hardware has failed in the last 15 minutes.
          description: "`fabriclog incidents --since 1h` lists the causes, and the jobs that were hit."

      - alert: FabriclogPoolNearlyFull
        expr: fabriclog_pool_held_bytes / fabriclog_pool_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Allocations hold {{ $value | humanizePercentage }} of {{ $labels.pool }}."
          description: "`fabriclog state --resource` with its name lists the holders."

  - name: fabriclog-recorder
    rules:
      - alert: FabriclogSourceSilent
        expr: fabriclog_silent_sources > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} has stopped sending, and never closed."
          description: Its process or its host may be down. What happens there is not being recorded.

      - alert: FabriclogSourceBlind
        expr: fabriclog_blind_sources > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} cannot see {{ $labels.stream }}."
          description: "`fabriclog state` gives the reason, under Coverage."

      - alert: FabriclogEventsMissing
        expr: fabriclog_awaited_gaps > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Events are missing, and hold checkpoints back.
          description: "`fabriclog gaps` lists them. `fabriclog spools` on their host may find them."

      - alert: FabriclogRecordsRejected
        expr: delta(fabriclog_rejects[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The log has new records that are not events.
          description: "`fabriclog sql 'FROM rejects'` says why."

      # Every alert above goes quiet when the projector does, so these watch it.
      - alert: FabriclogProjectorDown
        expr: absent(fabriclog_healthy) or fabriclog_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The projector is not running, or cannot use its log or its store.
          description: Its /healthz and its standard error give the reason.

      - alert: FabriclogProjectorBehind
        expr: min_over_time(fabriclog_lag_records[15m]) > 1e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The projector has stayed over a million records behind the log.
          description: Alerts on the cluster come late until it has caught up.

      - alert: FabriclogSeriesStale
        expr: time() - fabriclog_cluster_measured_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cluster's series have not been worked out for ten minutes.
          description: The projector's standard error gives the reason.

      - alert: FabriclogRetentionStalled
        expr: fabriclog_upkeep_stalled > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The projector cannot prune or share its base, so its disk may fill.
          description: Its standard error gives the reason, and so does `fabriclog prune --dry-run`.
