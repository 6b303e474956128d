version: v1
rules:
# Their artifacts were on the controller's disk.
- resources:
  - gitrepositories.source.toolkit.fluxcd.io
  - ocirepositories.source.toolkit.fluxcd.io
  - helmrepositories.source.toolkit.fluxcd.io
  - helmcharts.source.toolkit.fluxcd.io
  - buckets.source.toolkit.fluxcd.io
  status: drop
# The status lists what to prune. A HelmRelease with no history is upgraded at once.
- resources: [kustomizations.kustomize.toolkit.fluxcd.io, helmreleases.helm.toolkit.fluxcd.io]
  status: keep
  pause: {spec: {suspend: true}}
  namespaces:
  - spec.targetNamespace
  - spec.storageNamespace
  - spec.sourceRef.namespace
  - spec.chartRef.namespace
  - spec.chart.spec.sourceRef.namespace
  - spec.dependsOn.namespace
  - spec.healthChecks.namespace
  - status.storageNamespace
  - status.history.namespace
- resources: [kustomizations.kustomize.toolkit.fluxcd.io]
  manages: {nameLabel: kustomize.toolkit.fluxcd.io/name, namespaceLabel: kustomize.toolkit.fluxcd.io/namespace}
- resources: [helmreleases.helm.toolkit.fluxcd.io]
  manages: {nameLabel: helm.toolkit.fluxcd.io/name, namespaceLabel: helm.toolkit.fluxcd.io/namespace}
  # Flux would upgrade a clone at once, taking over whatever its chart names, and delete the original's HelmChart.
  clone: {spec: {suspend: true}, status: {helmChart: null}}
