groups:
  - name: cofferdam
    rules:
      - alert: CofferdamOperatorDown
        expr: absent(cofferdam_operator_leading == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Cofferdam operator is at work, so no backups are made.
      - alert: CofferdamBackupOverdue
        expr: cofferdam_schedule_overdue_seconds > 6 * 3600 unless cofferdam_schedule_paused == 1
        labels: {severity: critical}
        annotations:
          summary: Schedule {{ $labels.schedule }} has been without a good backup for over six hours since one was due.
      - alert: CofferdamBackupFailed
        expr: cofferdam_schedule_last_run_completed == 0 unless cofferdam_schedule_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last backup of schedule {{ $labels.schedule }} failed, wholly or in part.
      - alert: CofferdamScheduleInvalid
        expr: cofferdam_schedule_valid == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Schedule {{ $labels.schedule }} is invalid, and makes no backups.
      - alert: CofferdamSharpChange
        expr: cofferdam_schedule_sharp_change == 1
        labels: {severity: critical}
        annotations:
          summary: Much of what schedule {{ $labels.schedule }} backs up was encrypted, rewritten or deleted.
      - alert: CofferdamRestoreFailed
        expr: sum without (phase, schedule) (increase(cofferdam_runs_finished_total{kind="Restore",phase=~"Failed|PartiallyFailed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A restore failed in the last hour, wholly or in part.
      - alert: CofferdamLocationUnavailable
        expr: cofferdam_location_available == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The repository of location {{ $labels.location }} cannot be opened.
      - alert: CofferdamBackupsUnreadable
        expr: cofferdam_location_unreadable_records > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Location {{ $labels.location }} has backups that are damaged or of a newer format.
      - alert: CofferdamCheckFailed
        expr: cofferdam_maintenance_failing{task=~"verify|drill"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The last {{ $labels.task }} of location {{ $labels.location }} failed, so its backups may not restore.
      - alert: CofferdamMaintenanceFailing
        expr: cofferdam_maintenance_failing{task=~"prune|copy"} == 1
        for: 7h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.task }} of location {{ $labels.location }} keeps failing.
      - alert: CofferdamClaimsUncovered
        expr: cofferdam_uncovered_claims > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: No schedule backs up {{ $value }} of the claims in namespace {{ or $labels.exported_namespace $labels.namespace }}.
