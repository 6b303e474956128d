version: v1
rules:
# KEDA refuses a ScaledObject whose target has an autoscaler that it does not own.
- resources: [horizontalpodautoscalers.autoscaling]
  when: {ownedBy: ScaledObject.keda.sh}
  skip: rebuilt
- resources: [jobs.batch]
  when: {ownedBy: ScaledJob.keda.sh}
  skip: rebuilt
- resources: [scaledobjects.keda.sh, scaledjobs.keda.sh]
  after: [deployments.apps, statefulsets.apps, triggerauthentications.keda.sh, clustertriggerauthentications.keda.sh]
  pause: {metadata: {annotations: {autoscaling.keda.sh/paused: "true"}}}
- resources: [scaledobjects.keda.sh]
  manages: {references: spec.scaleTargetRef}
