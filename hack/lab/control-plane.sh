# shellcheck shell=bash
# Certificates, the control plane and the S3 server.

cert() { # NAME SUBJECT [OPENSSL-ARG...]
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj "$2" \
		-keyout "$LAB_DIR/pki/$1.key" -out "$LAB_DIR/pki/$1.crt" "${@:3}" 2>/dev/null
}
identity() { # NAME SUBJECT ADDRESS [SAN]: a certificate and NAME.kubeconfig
	local pki=$LAB_DIR/pki
	cert "$1" "$2" -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -addext basicConstraints=CA:FALSE -addext "subjectAltName=${4:-DNS:$1}"
	cat >"$LAB_DIR/$1.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
clusters: [{name: lab, cluster: {server: "https://$3:$API_PORT", certificate-authority: "$pki/ca.crt"}}]
users: [{name: $1, user: {client-certificate: "$pki/$1.crt", client-key: "$pki/$1.key"}}]
END
}

s3_server() {
	start minio "${IN_CP[@]}" env MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
		MINIO_ROOT_USER="$S3_KEY" MINIO_ROOT_PASSWORD="$S3_SECRET" \
		minio server --quiet --address "$BIND:$S3_PORT" --certs-dir "$LAB_DIR/minio-certs" "$LAB_DIR/minio"
	await MinIO curl -fsm 5 --noproxy '*' -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u "$S3_KEY:$S3_SECRET" \
		-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "http://127.0.0.1:$S3_PORT/$S3_BUCKET"
}

api_server() { # AUDIT
	local pki=$LAB_DIR/pki etcd=http://127.0.0.1:$((LAB_PORT + 2)) extra=()
	cert ca /CN=lab-ca
	cert sa /CN=service-accounts
	identity admin /O=system:masters/CN=admin 127.0.0.1
	identity apiserver /O=system:masters/CN=apiserver 127.0.0.1 "IP:127.0.0.1,IP:$NET.1,IP:$SERVICES.1,DNS:localhost,DNS:kubernetes.default.svc"
	((NODES)) || extra+=(--endpoint-reconciler-type=none)
	printf '%s\n' 'apiVersion: audit.k8s.io/v1' 'kind: Policy' 'rules: [{level: Metadata}]' >"$LAB_DIR/audit.yaml"
	(($1 == 0)) || extra+=("--audit-policy-file=$LAB_DIR/audit.yaml" "--audit-log-path=$LAB_DIR/audit.log" --audit-log-maxsize=100000)
	start etcd "${IN_CP[@]}" etcd --data-dir "$LAB_DIR/etcd" --unsafe-no-fsync --log-level warn \
		--listen-client-urls "$etcd" --advertise-client-urls "$etcd" --quota-backend-bytes $((8 << 30)) \
		--listen-peer-urls "http://127.0.0.1:$((LAB_PORT + 3))"
	await etcd "${IN_CP[@]}" curl -fsm 2 --noproxy '*' "$etcd/health"
	# shellcheck disable=SC2086 # the extra flags are meant to be split
	start apiserver "${IN_CP[@]}" kube-apiserver --etcd-servers="$etcd" \
		--bind-address="$BIND" --advertise-address="$ADDR" --secure-port="$API_PORT" \
		--tls-cert-file="$pki/apiserver.crt" --tls-private-key-file="$pki/apiserver.key" --client-ca-file="$pki/ca.crt" \
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged \
		--service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$pki/sa.crt" \
		--service-account-signing-key-file="$pki/sa.key" --service-cluster-ip-range=$SERVICES.0/16 \
		--kubelet-client-certificate="$pki/apiserver.crt" --kubelet-client-key="$pki/apiserver.key" \
		--kubelet-certificate-authority="$pki/ca.crt" --kubelet-preferred-address-types=InternalIP \
		--enable-aggregator-routing "${extra[@]}" ${LAB_APISERVER_FLAGS:-}
	await "the API server" kc get --raw /readyz
}

controllers() {
	local pki=$LAB_DIR/pki
	identity controller-manager /CN=system:kube-controller-manager 127.0.0.1
	identity scheduler /CN=system:kube-scheduler 127.0.0.1
	start controller-manager "${IN_CP[@]}" kube-controller-manager --kubeconfig="$LAB_DIR/controller-manager.kubeconfig" \
		--secure-port=0 --leader-elect=false --use-service-account-credentials --kube-api-qps=200 --kube-api-burst=400 \
		--root-ca-file="$pki/ca.crt" --service-account-private-key-file="$pki/sa.key" --flex-volume-plugin-dir="$LAB_DIR/flex"
	start scheduler "${IN_CP[@]}" kube-scheduler --kubeconfig="$LAB_DIR/scheduler.kubeconfig" --secure-port=0 --leader-elect=false
}
