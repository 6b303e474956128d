# shellcheck shell=bash
# Borrows the nodes of a running kind cluster, and only of one that LAB_KIND_CLUSTER names.

kind_exec() { # NODE COMMAND...
	grep -qxF -- "$1" <<<"$(node_names)" || die "$1 is not a node of the kind cluster $KIND"
	exec docker exec -i "$@"
}

kind_attach() {
	local tool node
	for tool in kind docker socat; do have "$tool" || die "LAB_KIND_CLUSTER needs $tool on PATH"; done
	kind get kubeconfig --name "$KIND" >"$LAB_DIR/admin.kubeconfig" || die "no kind cluster is named $KIND"
	for node in $(node_names); do
		docker exec "$node" crictl pull busybox:1.37 >/dev/null
		docker exec "$node" ctr -n k8s.io images tag --force docker.io/library/busybox:{1.37,lab} >/dev/null
	done
	# Pods reach this machine at the gateway of kind's network.
	ADDR=$(docker inspect -f '{{.NetworkSettings.Networks.kind.Gateway}}' "$node")
	[[ -n $ADDR ]] || die "the kind cluster $KIND has no IPv4 gateway"
	start relay-s3 socat "TCP-LISTEN:$S3_PORT,bind=$ADDR,fork,reuseaddr,nodelay" "TCP:127.0.0.1:$S3_PORT,nodelay"
}
