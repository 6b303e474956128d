{{- if .Values.localStorage.enabled }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ include "cofferdam.local.class" . | toJson }}
  labels: {{- include "cofferdam.local.labels" . | nindent 4 }}
provisioner: {{ toJson .Values.localStorage.driverName }}
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
{{- $kinds := dict }}
{{- if .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" }}{{ $kinds = dict "snapshot" "VolumeSnapshotClass" }}{{ end }}
{{- if include "cofferdam.local.groups" . }}{{ $kinds = merge $kinds (dict "groupsnapshot" "VolumeGroupSnapshotClass") }}{{ end }}
{{- range $group, $kind := $kinds }}
---
apiVersion: {{ $group }}.storage.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "cofferdam.local.class" $ | toJson }}
  labels: {{- include "cofferdam.local.labels" $ | nindent 4 }}
  {{- if not $.Values.localStorage.snapshotterImage }}
  annotations:
    cofferdam.dev/snapshots-off: no csi-snapshotter image was named; install again with --snapshotter-image
  {{- end }}
driver: {{ toJson $.Values.localStorage.driverName }}
deletionPolicy: Delete
{{- end }}
{{- end }}
