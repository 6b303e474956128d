rule_files: [alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a standby is no leader
    interval: 1m
    input_series:
      - {series: 'cofferdam_operator_leading{pod="a"}', values: '1x20 stale'}
      - {series: 'cofferdam_operator_leading{pod="b"}', values: '0x60'}
    alert_rule_test:
      - {eval_time: 25m, alertname: CofferdamOperatorDown, exp_alerts: []}
      - eval_time: 40m
        alertname: CofferdamOperatorDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Cofferdam operator is at work, so no backups are made.
  - name: a sharp change, until its hold is released
    interval: 1m
    input_series:
      - {series: 'cofferdam_schedule_sharp_change{schedule="nightly"}', values: '0x9 1x20 0x20'}
    alert_rule_test:
      - eval_time: 10m
        alertname: CofferdamSharpChange
        exp_alerts:
          - exp_labels: {severity: critical, schedule: nightly}
            exp_annotations:
              summary: Much of what schedule nightly backs up was encrypted, rewritten or deleted.
      - {eval_time: 40m, alertname: CofferdamSharpChange, exp_alerts: []}
  - name: schedules, unless paused
    interval: 1m
    input_series:
      - {series: 'cofferdam_schedule_overdue_seconds{schedule="nightly"}', values: '0+60x400'}
      - {series: 'cofferdam_schedule_overdue_seconds{schedule="paused"}', values: '0+60x400'}
      - {series: 'cofferdam_schedule_paused{schedule="nightly"}', values: '0x400'}
      - {series: 'cofferdam_schedule_paused{schedule="paused"}', values: '1x400'}
      - {series: 'cofferdam_schedule_last_run_completed{schedule="nightly"}', values: '1x10 0x390'}
      - {series: 'cofferdam_schedule_last_run_completed{schedule="paused"}', values: '0x400'}
      - {series: 'cofferdam_schedule_valid{schedule="nightly"}', values: '1x400'}
      - {series: 'cofferdam_schedule_valid{schedule="typo"}', values: '0x400'}
    alert_rule_test:
      - {eval_time: 5h, alertname: CofferdamBackupOverdue, exp_alerts: []}
      - eval_time: 6h10m
        alertname: CofferdamBackupOverdue
        exp_alerts:
          - exp_labels: {severity: critical, schedule: nightly}
            exp_annotations:
              summary: Schedule nightly has been without a good backup for over six hours since one was due.
      - {eval_time: 10m, alertname: CofferdamBackupFailed, exp_alerts: []}
      - eval_time: 20m
        alertname: CofferdamBackupFailed
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly}
            exp_annotations:
              summary: The last backup of schedule nightly failed, wholly or in part.
      - eval_time: 10m
        alertname: CofferdamScheduleInvalid
        exp_alerts:
          - exp_labels: {severity: critical, schedule: typo}
            exp_annotations:
              summary: Schedule typo is invalid, and makes no backups.
  - name: one failed restore, for an hour
    interval: 1m
    input_series:
      - {series: 'cofferdam_runs_finished_total{kind="Restore",phase="Failed"}', values: '0x10 1x100'}
      - {series: 'cofferdam_runs_finished_total{kind="Restore",phase="Completed"}', values: '0+1x110'}
    alert_rule_test:
      - {eval_time: 10m, alertname: CofferdamRestoreFailed, exp_alerts: []}
      - eval_time: 15m
        alertname: CofferdamRestoreFailed
        exp_alerts:
          - exp_labels: {severity: warning, kind: Restore}
            exp_annotations:
              summary: A restore failed in the last hour, wholly or in part.
      - {eval_time: 90m, alertname: CofferdamRestoreFailed, exp_alerts: []}
  - name: locations, but not a short outage
    interval: 1m
    input_series:
      - {series: 'cofferdam_location_available{location="default"}', values: '0x5 1x10 0x30'}
      - {series: 'cofferdam_location_unreadable_records{location="default"}', values: '0x10 2x30'}
    alert_rule_test:
      - {eval_time: 20m, alertname: CofferdamLocationUnavailable, exp_alerts: []}
      - eval_time: 40m
        alertname: CofferdamLocationUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, location: default}
            exp_annotations:
              summary: The repository of location default cannot be opened.
      - {eval_time: 10m, alertname: CofferdamBackupsUnreadable, exp_alerts: []}
      - eval_time: 30m
        alertname: CofferdamBackupsUnreadable
        exp_alerts:
          - exp_labels: {severity: critical, location: default}
            exp_annotations:
              summary: Location default has backups that are damaged or of a newer format.
  - name: checks at once, other maintenance after a second try
    interval: 1m
    input_series:
      - {series: 'cofferdam_maintenance_failing{location="default",task="verify"}', values: '1x500'}
      - {series: 'cofferdam_maintenance_failing{location="default",task="prune"}', values: '1x500'}
      - {series: 'cofferdam_maintenance_failing{location="default",task="copy"}', values: '1x360 0x140'}
    alert_rule_test:
      - eval_time: 10m
        alertname: CofferdamCheckFailed
        exp_alerts:
          - exp_labels: {severity: critical, location: default, task: verify}
            exp_annotations:
              summary: The last verify of location default failed, so its backups may not restore.
      - {eval_time: 6h, alertname: CofferdamMaintenanceFailing, exp_alerts: []}
      - eval_time: 8h
        alertname: CofferdamMaintenanceFailing
        exp_alerts:
          - exp_labels: {severity: warning, location: default, task: prune}
            exp_annotations:
              summary: The prune of location default keeps failing.
  - name: claims, also where the scrape has renamed the label
    interval: 1m
    input_series:
      - {series: 'cofferdam_uncovered_claims{namespace="cofferdam",exported_namespace="shop"}', values: '2x400'}
      - {series: 'cofferdam_uncovered_claims{namespace="blog"}', values: '0x400'}
    alert_rule_test:
      - {eval_time: 1h, alertname: CofferdamClaimsUncovered, exp_alerts: []}
      - eval_time: 6h10m
        alertname: CofferdamClaimsUncovered
        exp_alerts:
          - exp_labels: {severity: warning, namespace: cofferdam, exported_namespace: shop}
            exp_annotations:
              summary: No schedule backs up 2 of the claims in namespace shop.
