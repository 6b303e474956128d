{{- if .Values.selfService }}
{{- include "cofferdam.webhooks" (dict "top" . "name" "cofferdam-tenants" "host" "tenants" "where" "NotIn" "resources" (list "backups" "restores" "schedules" "logins")) }}
---
# The built-in edit and admin roles include view.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cofferdam-tenant-view
  labels: {{- include "cofferdam.homeLabels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [cofferdam.dev], resources: [backups, restores, schedules], verbs: [get, list, watch]}
- {apiGroups: [cofferdam.dev], resources: [logins], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cofferdam-tenant-edit
  labels: {{- include "cofferdam.homeLabels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- {apiGroups: [cofferdam.dev], resources: [backups, restores, schedules], verbs: [create, update, patch, delete, deletecollection]}
- {apiGroups: [cofferdam.dev], resources: [backups/contents], verbs: [get]}
---
# The way to the server, which itself asks who is there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cofferdam-server
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
rules:
- {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:cofferdam-server:https"], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cofferdam-server
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cofferdam-server}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
