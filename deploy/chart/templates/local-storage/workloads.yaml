{{- if .Values.localStorage.enabled }}
{{- $local := .Values.localStorage }}
{{- $stem := include "cofferdam.local.stem" . }}
{{- $snapshots := include "cofferdam.local.snapshots" . }}
{{- $kubelet := clean .Values.kubeletDir }}
{{- $data := print $local.directory "/" $local.driverName | clean }}
# The controller renews it. It is here so that it goes with the installation.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ toJson $local.driverName }}
  namespace: {{ toJson .Release.Namespace }}
  labels: {{- include "cofferdam.local.labels" . | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "cofferdam.local.meta" (list . "node") | nindent 2 }}
spec:
  # An upgrade stops at the first node where the driver dies on starting.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "cofferdam.local.componentLabels" (list . "node") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cofferdam.local.componentLabels" (list . "node") | nindent 8 }}
      annotations:
        cofferdam.dev/revision: {{ include "cofferdam.local.revision" . }}
    spec:
      serviceAccountName: {{ $stem }}-node
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      # Wherever a pod can run, its volumes must be mounted and unmounted.
      tolerations: [{operator: Exists}]
      {{- with .Values.pullSecrets }}{{ include "cofferdam.pullSecrets" . | nindent 6 }}{{ end }}
      containers:
      - name: driver
        image: {{ include "cofferdam.image" . | toJson }}
        args:
        - local-storage
        - node
        - --driver-name={{ $local.driverName }}
        - --node=$(NODE_NAME)
        - --namespace={{ .Release.Namespace }}
        - {{ include "cofferdam.literal" (print "--dir=" (clean $local.directory)) }}
        - {{ include "cofferdam.literal" (print "--kubelet-dir=" $kubelet) }}
        {{- if $snapshots }}
        - --metadata-address=[$(POD_IP)]:50051
        {{- end }}
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: data, mountPath: {{ toJson $data }}}
        - {name: kubelet, mountPath: {{ toJson $kubelet }}, mountPropagation: Bidirectional}
        - {name: dev, mountPath: /dev}
        {{- include "cofferdam.local.container" . | nindent 8 }}
      {{- if $snapshots }}
      - name: csi-snapshotter
        image: {{ toJson $local.snapshotterImage }}
        args:
        - --csi-address=/csi/csi.sock
        - --node-deployment
        - --kube-api-qps=100 # at the default of 5, applications stay frozen for seconds
        - --kube-api-burst=200
        - --timeout=30m # without reflinks, a snapshot is a copy
        {{- if include "cofferdam.local.groups" . }}
        - --feature-gates=CSIVolumeGroupSnapshot=true
        {{- end }}
        env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        # The socket is root's.
        securityContext: {{- include "cofferdam.confined" 0 | nindent 10 }}
        volumeMounts:
        - {name: socket, mountPath: /csi}
        {{- include "cofferdam.local.container" . | nindent 8 }}
      {{- end }}
      volumes:
      - {name: data, hostPath: {path: {{ toJson $data }}, type: DirectoryOrCreate}}
      - {name: kubelet, hostPath: {path: {{ toJson $kubelet }}, type: Directory}}
      - {name: dev, hostPath: {path: /dev, type: Directory}}
      {{- if $snapshots }}
      - {name: socket, hostPath: {path: {{ print $kubelet "/plugins/" $local.driverName | toJson }}, type: DirectoryOrCreate}}
      {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "cofferdam.local.meta" (list . "controller") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "cofferdam.local.componentLabels" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cofferdam.local.componentLabels" (list . "controller") | nindent 8 }}
      annotations:
        cofferdam.dev/revision: {{ include "cofferdam.local.revision" . }}
    spec:
      serviceAccountName: {{ $stem }}-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      {{- with .Values.pullSecrets }}{{ include "cofferdam.pullSecrets" . | nindent 6 }}{{ end }}
      containers:
      - name: controller
        image: {{ include "cofferdam.image" . | toJson }}
        args:
        - local-storage
        - controller
        - --driver-name={{ $local.driverName }}
        - --namespace={{ .Release.Namespace }}
        - --snapshots={{ ne $snapshots "" }}
        - --metadata-address=[$(POD_IP)]:50051
        env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
        securityContext: {{- include "cofferdam.confined" 65532 | nindent 10 }}
        {{- include "cofferdam.local.container" . | nindent 8 }}
{{- end }}
