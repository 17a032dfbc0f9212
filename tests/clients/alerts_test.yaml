# For `promtool test rules`: a healthy server raises no alert, and a server in trouble raises each.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="crdlite"}', values: 1x30 0x30}
      - {series: crdlite_database_up, values: 1x30 0x30}
      - {series: crdlite_commit_failures_total, values: 0x30 1+1x30}
      - {series: 'leader_election_master_status{name="crdlite"}', values: 1x30 0x30}
      - {series: 'apiserver_request_total{job="crdlite",code="200"}', values: 0+100x61}
      - {series: 'apiserver_request_total{job="crdlite",code="500"}', values: 0x30 5+5x30}
      - {series: crdlite_overload_refusals_total, values: 0x30 1+1x30}
      - {series: crdlite_replica_lag_revisions, values: 3x30 5000x30}
      - {series: 'crdlite_oldest_terminating_seconds{resource="pods"}', values: 30x30 4000x30}
      - {series: crdlite_backup_last_success_timestamp_seconds, values: 0+60x30 1800x30}
      - {series: crdlite_backup_interval_seconds, values: 300x61}
      - {series: crdlite_file_in_force, values: 1x30 0x30}
      - series: 'apiserver_authentication_jwt_authenticator_latency_seconds_count{result="issuer_away"}'
        values: 0x30 1+1x30
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 30m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 60m, exp_samples: [{labels: "{}", value: 11}]}
