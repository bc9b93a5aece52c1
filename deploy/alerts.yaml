# Prometheus alert rules for akash-ext. docs/monitoring.md explains them.
groups:
  - name: akash-ext
    rules:
      - alert: AkashExtDown
        expr: absent(akash_ext_heartbeat_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: akash-ext is not running, or cannot be scraped.
          description: Faults go unreported and our cordons stay. Look at its pod and its log.

      - alert: AkashExtLoopStuck
        expr: time() - akash_ext_heartbeat_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The loop of akash-ext has stalled.
          description: Its findings are out of date. Keep its log, then restart it.

      - alert: AkashExtNoLeader
        expr: max(akash_ext_leader) == 0 and min(akash_ext_dry_run) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of akash-ext is the leader, so nothing is fixed.
          description: /readyz names the cause.

      - alert: AkashExtCriticalFinding
        expr: >-
          max by (code, node) (akash_ext_findings_open{severity="critical"}) > 0
          unless on (node) akash_ext_node_maintenance == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.code }}{{ with $labels.node }} on {{ . }}{{ end }} is critical."
          description: The akash-ext page has the cause and the next step.

      # Leases are left out: most of their troubles are their tenants' own.
      - alert: AkashExtLastingWarning
        expr: >-
          max by (code, node) (akash_ext_findings_open{severity="warning", scope!="lease"}) > 0
          unless on (node) akash_ext_node_maintenance == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.code }}{{ with $labels.node }} on {{ . }}{{ end }} persists."
          description: The akash-ext page has the cause and the next step.

      - alert: AkashExtNeedsPerson
        expr: >-
          max by (code, node) (akash_ext_findings_escalated) > 0
          unless on (node) akash_ext_node_maintenance == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.code }}{{ with $labels.node }} on {{ . }}{{ end }} needs a person."
          description: akash-ext can do no more. Its page says what was tried.

      - alert: AkashExtActionFailing
        expr: sum by (action) (increase(akash_ext_actions_total{result="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The action {{ $labels.action }} failed."
          description: The akash-ext page shows the error under Actions.

      - alert: AkashExtNodeHeld
        expr: >-
          max by (node) (akash_ext_node_held) == 1
          unless on (node) akash_ext_node_maintenance == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "akash-ext has kept new pods off {{ $labels.node }} for an hour."
          description: The node earns nothing new until it is rebooted or repaired.

      - alert: AkashExtLeftPaused
        expr: max(akash_ext_paused) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: akash-ext has been paused for six hours.
          description: If the maintenance is over, run akash-ext resume.
