# Prometheus alert rules for crdlite. They expect its targets to have the label job="crdlite".
groups:
  - name: crdlite
    rules:
      - alert: CrdliteDown
        expr: up{job="crdlite"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: CrdliteDatabaseAway
        expr: crdlite_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database."
      - alert: CrdliteCommitsFail
        expr: increase(crdlite_commit_failures_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Writes fail on {{ $labels.instance }}. Is the disk full?"
      - alert: CrdliteNoLeader
        expr: sum by (job) (leader_election_master_status{name="crdlite"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica runs the controllers, so deletions do not finish.
      - alert: CrdliteServerErrors
        expr: |
          sum by (job) (rate(apiserver_request_total{job="crdlite", code=~"5.."}[5m]))
            / sum by (job) (rate(apiserver_request_total{job="crdlite"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of requests fail with 5xx.
      - alert: CrdliteOverloaded
        expr: rate(crdlite_overload_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers 429 because a limit is reached."
      - alert: CrdliteReplicaLags
        expr: crdlite_replica_lag_revisions > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The watches of {{ $labels.instance }} are behind the database."
      - alert: CrdliteDeletionStuck
        expr: max by (job, resource) (crdlite_oldest_terminating_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "One of {{ $labels.resource }} has been terminating for over an hour. Run crdlite why."
      - alert: CrdliteBackupOverdue
        expr: time() - crdlite_backup_last_success_timestamp_seconds > 2 * crdlite_backup_interval_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has missed a backup."
      - alert: CrdliteFileNotReloaded
        expr: crdlite_file_in_force == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused the file of --{{ $labels.flag }}, and would not start with it."
      - alert: CrdliteIssuerAway
        expr: increase(apiserver_authentication_jwt_authenticator_latency_seconds_count{result="issuer_away"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch an issuer's keys, so its users cannot sign in."
