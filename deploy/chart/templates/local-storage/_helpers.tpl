{{/* The name of the StorageClass and of the snapshot classes. */}}
{{- define "cofferdam.local.class" -}}
{{ with .Values.localStorage }}{{ if eq .driverName "local.cofferdam.dev" }}cofferdam-local{{ else }}{{ .driverName }}{{ end }}{{ end }}
{{- end }}

{{/* How the names of the workloads, accounts and roles begin. */}}
{{- define "cofferdam.local.stem" -}}
cofferdam-local{{ with .Values.localStorage }}{{ if ne .driverName "local.cofferdam.dev" }}-{{ sha256sum .driverName | trunc 8 }}{{ end }}{{ end }}
{{- end }}

{{- define "cofferdam.local.labels" -}}
app.kubernetes.io/managed-by: cofferdam
cofferdam.dev/driver: {{ toJson .Values.localStorage.driverName }}
{{- end }}

{{/* These take a list: the root, and "node" or "controller". */}}
{{- define "cofferdam.local.componentLabels" -}}
{{ include "cofferdam.local.labels" (index . 0) }}
app.kubernetes.io/component: local-storage-{{ index . 1 }}
{{- end }}

{{- define "cofferdam.local.meta" -}}
name: {{ include "cofferdam.local.stem" (index . 0) }}-{{ index . 1 }}
namespace: {{ toJson (index . 0).Release.Namespace }}
labels: {{- include "cofferdam.local.componentLabels" . | nindent 2 }}
{{- end }}

{{/* Not empty if the driver takes snapshots. */}}
{{- define "cofferdam.local.snapshots" -}}
{{ if .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" }}{{ .Values.localStorage.snapshotterImage }}{{ end }}
{{- end }}

{{/* Not empty if the cluster knows group snapshots. */}}
{{- define "cofferdam.local.groups" -}}
{{ if and (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1") (.Capabilities.APIVersions.Has "groupsnapshot.storage.k8s.io/v1") }}yes{{ end }}
{{- end }}

{{/* It tells the pods of this installation from those that it replaces. */}}
{{- define "cofferdam.local.revision" -}}
{{ list .Values.image .Values.localStorage.directory .Values.kubeletDir .Values.pullSecrets
   (include "cofferdam.local.snapshots" .) (include "cofferdam.local.groups" .) | toJson | sha256sum | trunc 12 | toJson }}
{{- end }}

{{- define "cofferdam.local.container" -}}
terminationMessagePolicy: FallbackToLogsOnError
resources: {requests: {cpu: 10m, memory: 32Mi}}
{{- end }}
