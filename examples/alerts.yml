# Prometheus alert rules for supervisors that run with --metrics. After changing them: promtool check rules alerts.yml
groups:
  - name: perennial
    rules:
      - alert: PerennialSupervisorGone
        # It goes on firing for a day, unless a supervisor comes back.
        expr: max by (app) (max_over_time(perennial_broker_up[1d])) unless max by (app) (perennial_broker_up)
        for: 2m
        annotations:
          summary: "No supervisor of {{ $labels.app }} is reporting"
      - alert: PerennialBrokerDown
        expr: perennial_broker_up == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot use the broker of {{ $labels.app }}"
      - alert: PerennialTimersStuck
        expr: max by (app) (perennial_stalled_timer_queues) > 0
        for: 7m
        annotations:
          summary: "The broker is holding back the retries and delayed tasks of {{ $labels.app }}"
      - alert: PerennialJobHasNoActor
        expr: sum by (app, name) (perennial_actors) == 0
        for: 2m
        annotations:
          summary: "{{ $labels.name }} has no live actor on any host"
      - alert: PerennialJobHasNoHost
        # The hosts that ran it are gone, and those that are left have an --only without it.
        expr: max by (app, name) (perennial_job_info) unless max by (app, name) (perennial_state)
        for: 2m
        annotations:
          summary: "No host runs {{ $labels.name }}"
      - alert: PerennialJobPaused
        expr: max by (app, name) (perennial_state{state=~"paused|pausing"})
        for: 1h
        annotations:
          summary: "{{ $labels.name }} has been paused for an hour"
      - alert: PerennialRunTooLong
        expr: max by (app, name) (perennial_run_age_seconds) > 3600
        annotations:
          summary: "A run of {{ $labels.name }} has lasted over an hour. `running --stack` shows where it is"
      - alert: PerennialLoopStopped
        expr: max by (app, name) (perennial_state{state="stopped"})
        for: 2m
        annotations:
          summary: "{{ $labels.name }} has raised Stop, and will not run until it is resumed"
      - alert: PerennialLoopNotSucceeding
        # Whatever the cause: it hangs, fails, is paused or has stopped.
        expr: time() - max by (app, name) (perennial_success_due_timestamp_seconds) > 300
        annotations:
          summary: "{{ $labels.name }} has gone a whole slot without a success"
      - alert: PerennialSchedulesStarved
        expr: max by (app, name) (perennial_schedules_starved_seconds) > 60
        annotations:
          summary: "A limit makes schedules of {{ $labels.name }} miss their slots"
      - alert: PerennialLoopOverdue
        expr: max by (app, name) (perennial_next_run_seconds) < -60
        for: 1m
        annotations:
          summary: "{{ $labels.name }} is overdue"
      - alert: PerennialLoopFailing
        expr: max by (app, name) (perennial_failed_slots) >= 2
        annotations:
          summary: "{{ $labels.name }} has failed {{ $value }} slots in a row"
      - alert: PerennialActorsDying
        expr: sum by (app, name) (increase(perennial_restarts_total[10m])) > 5
        annotations:
          summary: "The actors of {{ $labels.name }} keep dying"
      - alert: PerennialActorsOutgrowMemory
        expr: sum by (app, name) (increase(perennial_retired_for_memory_total[1h])) > 10
        annotations:
          summary: "The actors of {{ $labels.name }} keep passing their memory="
      - alert: PerennialBacklogGrowing
        expr: max by (app, name) (perennial_backlog > 1000 and deriv(perennial_backlog[10m]) > 0)
        for: 10m
        annotations:
          summary: "{{ $value }} messages wait for {{ $labels.name }}"
      - alert: PerennialSpareLineBehind
        expr: max by (app, name) (perennial_spare_line_behind_seconds) > 600
        for: 10m
        annotations:
          summary: "{{ $labels.name }} is more than ten minutes behind"
      - alert: PerennialDeadLetters
        expr: max by (app) (perennial_dead_letters) > 0
        for: 5m
        annotations:
          summary: "{{ $labels.app }} has {{ $value }} dead letters"
