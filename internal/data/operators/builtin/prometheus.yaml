version: v1
rules:
- resources:
  - prometheuses.monitoring.coreos.com
  - prometheusagents.monitoring.coreos.com
  - alertmanagers.monitoring.coreos.com
  - thanosrulers.monitoring.coreos.com
  status: drop
  pause: {spec: {paused: true}}
