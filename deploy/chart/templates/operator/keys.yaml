{{- $ref := include "cofferdam.key" . | fromJson }}
{{- $installed := "" }}
{{- if or .Values.key (not .Values.location.encryptionKey) }}
{{- with (lookup "v1" "Secret" .Release.Namespace $ref.name).data }}{{ $installed = get . $ref.key | b64dec | trim }}{{ end }}
{{- end }}
{{- if and .Values.key $installed (ne (trim .Values.key) $installed) }}
{{- fail (printf "Secret %s holds another key, which may be the only copy: leave key out to keep it, or name a new Secret in location.encryptionKey" $ref.name) }}
{{- end }}
{{- if and .Values.location (not (or (trim .Values.key) $installed .Values.location.encryptionKey)) }}
{{- fail "there is no default key: give --set-file key=FILE, or name a Secret in location.encryptionKey" }}
{{- end }}
{{- with trim .Values.key }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ toJson $ref.name }}
  namespace: {{ toJson $.Release.Namespace }}
  labels: {{- include "cofferdam.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{ toJson $ref.key }}: {{ b64enc . | toJson }}
{{- end }}
{{- with .Values.credentials }}
{{- $ref := include "cofferdam.credential" $ | fromJson }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ toJson $ref.name }}
  namespace: {{ toJson $.Release.Namespace }}
  labels: {{- include "cofferdam.labels" $ | nindent 4 }}
data:
  {{ toJson $ref.key }}: {{ b64enc . | toJson }}
{{- end }}
