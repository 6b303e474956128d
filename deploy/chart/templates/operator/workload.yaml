{{- $operator := .Values.operator }}
{{- range list "app.kubernetes.io/name" "app.kubernetes.io/component" "app.kubernetes.io/managed-by" "velero.io/exclude-from-backup" }}
{{- if hasKey $.Values.podLabels . }}{{ fail (printf "the pod label %s is Cofferdam's own: leave it out" .) }}{{ end }}
{{- end }}
{{- $podLabels := merge (dict) .Values.podLabels }}
{{- if hasKey .Values.serviceAccountAnnotations "azure.workload.identity/client-id" }}
{{- $podLabels = merge $podLabels (dict "azure.workload.identity/use" "true") }}
{{- end }}
{{- $secretEnv := include "cofferdam.secretEnv" . | fromJson }}
{{- $env := dict }}
{{- range $name, $value := $operator.env }}{{ if not (hasKey $secretEnv $name) }}{{ $_ := set $env $name $value }}{{ end }}{{ end }}
{{- $record := omit .Values "key" "credentials" "location" "localStorage" "crds" "global" }}
{{- $_ := set $record "operator" (set (omit $operator "env") "env" $env) }}
{{- if .Values.localStorage.enabled }}{{ $record = merge $record (dict "localStorageDriver" .Values.localStorage.driverName) }}{{ end }}
apiVersion: v1
kind: Service
metadata:
  name: cofferdam-operator-metrics
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.operatorLabels" . | nindent 4 }}
spec:
  selector: {{- include "cofferdam.selector" . | nindent 4 }}
  ports:
  - {name: metrics, port: 8085, targetPort: metrics, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cofferdam-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.operatorLabels" . | nindent 4 }}
  annotations:
    cofferdam.dev/installation: {{ toJson $record | toJson }}
spec:
  replicas: {{ toJson $operator.replicas }}
  # An upgrade whose pod cannot start leaves the old one at work.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "cofferdam.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cofferdam.operatorLabels" . | nindent 8 }}
        {{- with $podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8085") | toYaml | nindent 8 }}
        {{- with .Values.serviceAccountAnnotations }}
        # Clouds give a pod its identity when it is made, so a change needs a new pod.
        cofferdam.dev/identity: {{ toJson . | sha256sum | toJson }}
        {{- end }}
        {{- if $secretEnv }}
        # A new password needs a new pod, and a hash of it could be guessed from.
        cofferdam.dev/proxy-revision: {{ print .Release.Revision | toJson }}
        {{- end }}
    spec:
      serviceAccountName: cofferdam-operator
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
      # OpenShift assigns the IDs. The operator then makes the constraints that the namespace's other pods need.
      securityContext: {runAsNonRoot: true}
      {{- else }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
      {{- end }}
      nodeSelector: {{- merge (dict) $operator.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $operator.tolerations }}
      tolerations: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- with $operator.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      {{- with .Values.pullSecrets }}{{ include "cofferdam.pullSecrets" . | nindent 6 }}{{ end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "cofferdam.selector" . | nindent 12 }}
      containers:
      - name: operator
        image: {{ include "cofferdam.image" . | toJson }}
        args:
        - operator
        - --namespace={{ .Release.Namespace }}
        - --adopt-namespace
        - --server-address=:10250
        - {{ include "cofferdam.literal" (print "--image=" .Values.image) }}
        - {{ include "cofferdam.literal" (print "--cluster-name=" .Values.clusterName) }}
        - {{ include "cofferdam.literal" (print "--kubelet-dir=" .Values.kubeletDir) }}
        {{- with $operator.concurrentBackups }}
        - --concurrent-backups={{ toJson . }}
        {{- end }}
        {{- with $operator.concurrentRestores }}
        - --concurrent-restores={{ toJson . }}
        {{- end }}
        {{- if .Values.selfService }}
        - --self-service
        {{- end }}
        {{- with .Values.serverURL }}
        - {{ include "cofferdam.literal" (print "--server-url=" .) }}
        {{- end }}
        {{- if $operator.veleroMetrics }}
        - --velero-metrics
        {{- end }}
        {{- with $operator.logLevel }}
        - {{ include "cofferdam.literal" (print "--log-level=" .) }}
        {{- end }}
        env:
        - {name: COFFERDAM_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- range $name, $value := merge (dict) $env (dict "HOME" "/tmp") }}
        - {name: {{ toJson $name }}, value: {{ include "cofferdam.literal" $value }}}
        {{- end }}
        {{- range $name, $_ := $secretEnv }}
        - {name: {{ toJson $name }}, valueFrom: {secretKeyRef: {name: cofferdam-proxy, key: {{ toJson $name }}}}}
        {{- end }}
        {{- with $operator.envSecret }}
        envFrom: [{secretRef: {name: {{ toJson . }}}}]
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8085, protocol: TCP}
        - {name: health, containerPort: 8081, protocol: TCP}
        # The kubelet's number, which the firewalls of managed clusters let the API server reach.
        - {name: server, containerPort: 10250, protocol: TCP}
        startupProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120}
        readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 3, timeoutSeconds: 5, failureThreshold: 5}
        livenessProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
        resources: {{- toYaml $operator.resources | nindent 10 }}
        securityContext: {{- include "cofferdam.confined" -1 | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
