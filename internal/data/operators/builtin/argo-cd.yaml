version: v1
rules:
- resources: [jobs.batch, pods]
  when: {annotations: {argocd.argoproj.io/hook: "*"}}
  skip: finished
# The status says which revision automated sync has tried. An operation is a sync that was waiting.
- resources: [applications.argoproj.io]
  status: keep
  patch: {operation: null}
  after: [appprojects.argoproj.io]
  pause: {metadata: {annotations: {argocd.argoproj.io/skip-reconcile: "true"}}}
  manages: {references: status.resources}
  namespaces:
  - spec.destination.namespace
  - status.sync.comparedTo.destination.namespace
  - status.resources.namespace
  - status.operationState.syncResult.resources.namespace
- resources: [applications.argoproj.io]
  when: {fields: {status.operationState.phase: Running}}
  patch: {status: {operationState: null}}
- resources: [applicationsets.argoproj.io]
  namespaces: [spec.template.spec.destination.namespace]
