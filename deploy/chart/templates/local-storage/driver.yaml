{{- if .Values.localStorage.enabled }}
{{- $local := .Values.localStorage }}
{{- $directory := clean $local.directory }}
{{- with (lookup "storage.k8s.io/v1" "CSIDriver" "" $local.driverName).metadata }}
{{- $installed := (get (default (dict) .annotations) "cofferdam.dev/installation" | default "{}" | fromJson).localStorage }}
{{- if and $installed (ne $installed.directory $directory) }}
{{- fail (printf "the driver's volumes are in %s, and it would not find them in %s: keep localStorage.directory" $installed.directory $directory) }}
{{- end }}
{{- end }}
{{- $settings := dict "directory" $directory "kubeletDir" (clean .Values.kubeletDir) "snapshotterImage" $local.snapshotterImage "pullSecrets" .Values.pullSecrets }}
# It holds the record of the installation, so it is the first to come and the last to go.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ toJson $local.driverName }}
  labels: {{- include "cofferdam.local.labels" . | nindent 4 }}
  annotations:
    cofferdam.dev/installation: {{ dict "namespace" .Release.Namespace "localStorage" $settings | toJson | toJson }}
spec:
  attachRequired: false
  storageCapacity: true
  fsGroupPolicy: File
{{- end }}
