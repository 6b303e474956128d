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
