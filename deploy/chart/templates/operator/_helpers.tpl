{{/* `cofferdam install` renders these templates too, and knows only the functions in internal/setup/install/chartfuncs.go. */}}

{{- define "cofferdam.image" -}}
{{ required "set image: `cofferdam image` makes one" .Values.image }}
{{- end }}

{{/* Text for an argument or a variable, in which the kubelet would expand $(NAME). */}}
{{- define "cofferdam.literal" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{- define "cofferdam.pullSecrets" -}}
imagePullSecrets:
{{- range . }}
- name: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The security context of a container that needs nothing, for the given user. -1 leaves the user to its pod. */}}
{{- define "cofferdam.confined" -}}
{{ if ge . 0 }}runAsUser: {{ . }}
{{ end -}}
runAsNonRoot: {{ ne . 0 }}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The last label keeps the key, and the operator with its rights, out of every backup, Velero's too. */}}
{{- define "cofferdam.labels" -}}
app.kubernetes.io/name: cofferdam
app.kubernetes.io/managed-by: cofferdam
velero.io/exclude-from-backup: "true"
{{- end }}

{{- define "cofferdam.selector" -}}
app.kubernetes.io/name: cofferdam
app.kubernetes.io/component: operator
{{- end }}

{{- define "cofferdam.operatorLabels" -}}
{{ include "cofferdam.labels" . }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "cofferdam.key" -}}
{{ default (dict "name" "cofferdam-key" "key" "key") .Values.location.encryptionKey | toJson }}
{{- end }}

{{- define "cofferdam.credential" -}}
{{ default (dict "name" "cofferdam-credentials" "key" "cloud") .Values.location.credential | toJson }}
{{- end }}

{{/* The operator's variables that name a proxy with a user or a password. They go in a Secret, and nowhere else. */}}
{{- define "cofferdam.secretEnv" -}}
{{- $secret := dict }}
{{- range $name, $value := .Values.operator.env }}
{{- if and (hasSuffix "_PROXY" (upper $name)) (contains "@" $value) }}{{ $_ := set $secret $name $value }}{{ end }}
{{- end }}
{{- toJson $secret }}
{{- end }}

{{- define "cofferdam.homeLabels" -}}
{{ include "cofferdam.labels" . }}
cofferdam.dev/home: {{ toJson .Release.Namespace }}
{{- end }}

{{/* Admission for some resources, in or outside the release's namespace. The operator adds its certificate. */}}
{{- define "cofferdam.webhooks" }}
{{- range $step, $kind := dict "mutate" "Mutating" "validate" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ toJson $.name }}
  labels: {{- include "cofferdam.homeLabels" $.top | nindent 4 }}
webhooks:
- name: {{ $.host }}.cofferdam.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 10
  clientConfig:
    service: {namespace: {{ toJson $.top.Release.Namespace }}, name: cofferdam-server, port: 443, path: /admission/{{ $step }}}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: {{ $.where }}, values: [{{ toJson $.top.Release.Namespace }}]}
  rules:
  - {apiGroups: [cofferdam.dev], apiVersions: [v1alpha1], resources: {{ toJson $.resources }}, operations: [CREATE, UPDATE], scope: Namespaced}
{{- end }}
{{- end }}
