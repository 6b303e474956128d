{{- if .Values.localStorage.enabled }}
{{- $stem := include "cofferdam.local.stem" . }}
{{- $snapshots := include "cofferdam.local.snapshots" . }}
{{- $driver := toJson .Values.localStorage.driverName }}
{{- range $component := list "node" "controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "cofferdam.local.meta" (list $ $component) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $stem }}-{{ $component }}
  labels: {{- include "cofferdam.local.labels" $ | nindent 4 }}
rules:
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
{{- if eq $component "node" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch, update]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- if $snapshots }}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
- {apiGroups: [cbt.storage.k8s.io], resources: [snapshotmetadataservices], resourceNames: [{{ $driver }}], verbs: [get]}
{{- if include "cofferdam.local.groups" $ }}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: [get, list, watch]}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents], verbs: [get, list, watch, update, patch]}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents/status], verbs: [update, patch]}
{{- end }}
{{- end }}
{{- else }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- if $snapshots }}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
# For the SnapshotMetadata service.
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get]}
- {apiGroups: [cbt.storage.k8s.io], resources: [snapshotmetadataservices], resourceNames: [{{ $driver }}], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], resourceNames: [{{ $driver }}], verbs: [get]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
# Granted even where groups are not served yet, since the controller looks for them at each start.
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents], verbs: [list, watch, patch]}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: [get, patch]}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $stem }}-{{ $component }}
  labels: {{- include "cofferdam.local.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $stem }}-{{ $component }}}
subjects:
- {kind: ServiceAccount, name: {{ $stem }}-{{ $component }}, namespace: {{ toJson $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "cofferdam.local.meta" (list $ $component) | nindent 2 }}
rules:
{{- if eq $component "node" }}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, create, patch, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $driver }}], verbs: [get]}
{{- else }}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $driver }}], verbs: [create, patch]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "cofferdam.local.meta" (list $ $component) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $stem }}-{{ $component }}}
subjects:
- {kind: ServiceAccount, name: {{ $stem }}-{{ $component }}, namespace: {{ toJson $.Release.Namespace }}}
{{- end }}
{{- end }}
