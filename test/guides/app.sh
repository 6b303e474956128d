# shellcheck shell=bash
# The guides' setup comments source this file.

# deploy NAMESPACE [NAME] starts the guides' application: a Deployment, a Service, a ConfigMap and a claim with two files.
deploy() {
	local namespace=$1 name=${2:-web}
	kubectl create namespace "$namespace"
	kubectl -n "$namespace" apply -f - <<YAML
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {theme: light}
---
apiVersion: v1
kind: Service
metadata: {name: $name}
spec: {selector: {app: $name}, ports: [{port: 80}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: $STORAGE_CLASS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: $name}
spec:
  selector: {matchLabels: {app: $name}}
  template:
    metadata: {labels: {app: $name}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: busybox:lab
        command: [sleep, "3600"]
        volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
YAML
	kubectl -n "$namespace" wait "deployment/$name" --for=condition=Available --timeout=5m
	kubectl -n "$namespace" exec "deployment/$name" -- sh -ec \
		'cd /data; echo "order 1: two teapots" >orders.txt; mkdir uploads; head -c 2000000 /dev/urandom >uploads/logo.png'
}

# deploy_postgres NAMESPACE starts PostgreSQL in the pod db-0, with two tables.
deploy_postgres() {
	kubectl create namespace "$1"
	kubectl -n "$1" apply -f - <<YAML
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
      - name: postgres
        image: postgres:lab
        env: [{name: PGDATA, value: /data/db}]
        command: [sh, -ec, "[ -e /data/db ] || initdb --no-sync -U postgres -A trust --wal-segsize=1; exec postgres"]
        readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1, timeoutSeconds: 10}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {storageClassName: $STORAGE_CLASS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
YAML
	kubectl -n "$1" rollout status statefulset/db --timeout=5m
	kubectl -n "$1" exec db-0 -- psql -U postgres -c "CREATE TABLE customers AS SELECT 'first' AS name; CREATE TABLE orders AS SELECT 'two teapots' AS item; CHECKPOINT"
}
