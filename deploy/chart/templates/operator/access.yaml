apiVersion: v1
kind: ServiceAccount
metadata:
  name: cofferdam-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.operatorLabels" . | nindent 4 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
# A restore creates objects of every kind, roles among them, so no lesser role will do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cofferdam-operator-{{ .Release.Namespace }}
  labels: {{- include "cofferdam.operatorLabels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
- {kind: ServiceAccount, name: cofferdam-operator, namespace: {{ toJson .Release.Namespace }}}
{{- $annotations := merge (dict) .Values.serviceAccountAnnotations }}
{{- with .Values.podLabels }}{{ $annotations = merge $annotations (dict "cofferdam.dev/pod-labels" (toJson .)) }}{{ end }}
{{- with .Values.podAnnotations }}{{ $annotations = merge $annotations (dict "cofferdam.dev/pod-annotations" (toJson .)) }}{{ end }}
{{- if or $annotations (not (or .Values.credentials .Values.location.credential)) }}
---
# The movers' identity in the cloud. It has no rights in the cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cofferdam-mover
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
