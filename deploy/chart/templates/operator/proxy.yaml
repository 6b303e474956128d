{{- with include "cofferdam.secretEnv" . | fromJson }}
apiVersion: v1
kind: Secret
metadata:
  name: cofferdam-proxy
  namespace: {{ toJson $.Release.Namespace }}
  labels: {{- include "cofferdam.labels" $ | nindent 4 }}
data:
  {{- range $name, $value := . }}
  {{ toJson $name }}: {{ b64enc $value | toJson }}
  {{- end }}
{{- end }}
