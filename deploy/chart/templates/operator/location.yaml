{{- with .Values.location }}
{{- if not (and .provider .objectStorage) }}{{ fail "location needs provider and objectStorage.bucket" }}{{ end }}
apiVersion: cofferdam.dev/v1alpha1
kind: BackupStorageLocation
metadata:
  name: default
  namespace: {{ toJson $.Release.Namespace }}
  {{- if $.Capabilities.APIVersions.Has "cofferdam.dev/v1alpha1" }}
  labels: {{- include "cofferdam.labels" $ | nindent 4 }}
  {{- else }}
  # Helm cannot make an object in the same step as its CRD. So it is a hook at first, marked for the next upgrade to adopt.
  labels: {{- include "cofferdam.labels" $ | replace "managed-by: cofferdam" "managed-by: Helm" | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    meta.helm.sh/release-name: {{ toJson $.Release.Name }}
    meta.helm.sh/release-namespace: {{ toJson $.Release.Namespace }}
  {{- end }}
spec:
  {{- omit . "encryptionKey" "credential" "mover" | toYaml | nindent 2 }}
  {{- if not (hasKey . "default") }}
  {{- $alone := true }}
  {{- if $.Capabilities.APIVersions.Has "cofferdam.dev/v1alpha1" }}
  {{- range (lookup "cofferdam.dev/v1alpha1" "BackupStorageLocation" $.Release.Namespace "").items }}
  {{- if and .spec.default (ne .metadata.name "default") }}{{ $alone = false }}{{ end }}
  {{- end }}
  {{- end }}
  default: {{ $alone }}
  {{- end }}
  encryptionKey: {{ include "cofferdam.key" $ }}
  {{- if or .credential $.Values.credentials }}
  credential: {{ include "cofferdam.credential" $ }}
  {{- end }}
  {{- $mover := merge (dict) (default (dict) .mover) }}
  {{- with $.Values.pullSecrets }}{{ $mover = merge $mover (dict "imagePullSecrets" .) }}{{ end }}
  {{- with $mover }}
  mover: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
