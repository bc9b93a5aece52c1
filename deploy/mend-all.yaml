# Values for the chart that allow every built-in action but reboot-node, so that all five faults are fixed.
config:
  actions:
    allow: [publish-event, refresh-inventory, delete-dead-pods, restart-inventory, cordon]
