apiVersion: v1
kind: Service
metadata:
  name: cofferdam-server
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
spec:
  selector: {{- include "cofferdam.selector" . | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: server, protocol: TCP}
{{- include "cofferdam.webhooks" (dict "top" . "name" (print "cofferdam-server-" .Release.Namespace) "host" "logins" "where" "In" "resources" (list "logins")) }}
