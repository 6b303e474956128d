# shellcheck shell=bash
# Decides which parts this machine can run, starts them, and describes them in $LAB_DIR/env.

LEFT_OUT=() # the names are those of test/testenv

leave_out() { # PART WHY
	[[ ${CI:-} != true ]] || die "$1 cannot be left out when CI=true: $2"
	LEFT_OUT+=("$1")
	echo "lab: LEFT OUT $1: $2" | tee -a "$LAB_DIR/left-out" >&2
}

# choose_nodes WANTED: set NODES. Asking for a number, unlike the default, is an error where it cannot be met.
choose_nodes() {
	local why
	NODES=0
	if [[ -n ${LAB_KIND_CLUSTER:-} ]]; then return; fi
	if [[ $1 == 0 ]]; then leave_out nodes "none were asked for" && return; fi
	why=$(nodes_unavailable)
	if [[ -z $why ]]; then NODES=${1:-2} && return; fi
	why+="; to use a kind cluster's nodes, name it in LAB_KIND_CLUSTER"
	[[ -z $1 ]] || die "$why"
	leave_out nodes "$why"
}

start_cluster() { # AUDIT
	((NODES == 0)) || network
	api_server "$1"
	[[ " ${LEFT_OUT[*]} " != *" controllers "* ]] || return 0
	controllers
	((NODES == 0)) || start_nodes
	await "the controller manager" kc get serviceaccount/default configmap/kube-root-ca.crt
}

write_env() {
	printf 'export %s=%q\n' LAB_DIR "$LAB_DIR" LAB_TOOLS "$LAB_TOOLS" LAB_BIN "$LAB_TOOLS/bin" \
		LAB_LEFT_OUT "${LEFT_OUT[*]}" LAB_KUBECONFIG "$LAB_DIR/admin.kubeconfig" KUBECONFIG "$LAB_DIR/admin.kubeconfig" \
		LAB_S3_ENDPOINT "http://127.0.0.1:$S3_PORT" LAB_S3_POD_ENDPOINT "http://$ADDR:$S3_PORT" LAB_S3_BUCKET "$S3_BUCKET" \
		LAB_S3_ACCESS_KEY "$S3_KEY" LAB_S3_SECRET_KEY "$S3_SECRET" AWS_ACCESS_KEY_ID "$S3_KEY" \
		AWS_SECRET_ACCESS_KEY "$S3_SECRET" AWS_REGION us-east-1 AWS_EC2_METADATA_DISABLED true >"$LAB_DIR/env"
}

cmd_up() {
	local tool database nodes='' audit=0
	while (($#)); do
		case $1 in
		--nodes) [[ ${2:-} == [0-9] ]] || die "--nodes takes 0 to 9" && nodes=$2 && shift ;;
		--audit) audit=1 ;;
		*) usage ;;
		esac
		shift
	done
	[[ $LAB_PORT =~ ^[1-9][0-9]{3,4}$ ]] || die "LAB_PORT must be a port number"
	for tool in etcd kube-apiserver kubectl; do installed "$tool" || die "$tool is missing: run 'lab install' first"; done
	for tool in openssl curl ss; do have "$tool" || die "$tool is not installed"; done
	[[ -z $(ls -A "$LAB_DIR" 2>/dev/null) ]] || die "$LAB_DIR is not empty: run 'lab down' or set LAB_DIR"
	ports_free "$LAB_PORT" || die "ports $LAB_PORT..+3 are in use: set LAB_PORT"
	install -dm 700 "$LAB_DIR"/{,log,pid,pki,images}
	echo "$LAB_PORT 0" >"$LAB_DIR/settings" # lets `down` clean up after a refusal below
	choose_nodes "$nodes"
	echo "$LAB_PORT $NODES ${LAB_KIND_CLUSTER:-}" >"$LAB_DIR/settings"
	load_settings
	if ! installed kube-controller-manager || ! installed kube-scheduler; then
		leave_out controllers "kube-controller-manager and kube-scheduler come from micromamba or PATH; setup-envtest has neither"
	fi
	if [[ -n $KIND ]]; then kind_attach; else start_cluster "$audit"; fi
	if installed minio; then s3_server; else leave_out s3 "minio comes from micromamba or PATH"; fi
	installed azurite-blob || have npm || leave_out azure "Azurite needs Node.js and npm"
	for tool in rclone garage; do installed "$tool" || leave_out "$tool" "it comes from micromamba or PATH"; done
	installed tinyproxy || leave_out tinyproxy "it comes from the distribution's packages or PATH"
	for database in "${DATABASES[@]}"; do
		[[ -f $LAB_TOOLS/images/$database.tar ]] || leave_out "$database" "'lab install' has made no image of it; that needs nodes, and micromamba or apt-get"
	done
	write_env
	say "ready after ${SECONDS}s, with $(node_names | wc -l) node(s); its settings are in $LAB_DIR/env"
}

# A port is taken by holding its lock, so that two runs that start together do not choose the same one.
reserve_ports() {
	for ((LAB_PORT = 16010; LAB_PORT < 17000; LAB_PORT += 10)); do
		exec 9>"$LAB_TOOLS/port-$LAB_PORT.lock"
		if flock -n 9 && ports_free "$LAB_PORT" && [[ ! -e /run/netns/lab$LAB_PORT-cp ]]; then return; fi
	done
	die "no free ports between 16010 and 17000"
}

finish_run() {
	trap '' INT TERM HUP
	[[ ! -f $LAB_DIR/left-out ]] || cat "$LAB_DIR/left-out" >&2
	cmd_down
	rm -df "$LAB_DIR"
}

cmd_run() {
	local options=()
	if [[ ${1:-} == --nodes && $# -ge 2 ]]; then options=("${@:1:2}") && shift 2; fi
	(($#)) || usage
	[[ -d $LAB_TOOLS ]] || die "run 'lab install' first"
	reserve_ports
	LAB_DIR=$(mktemp -d /tmp/cofferdam-lab.XXXXXX) # not TMPDIR: nodes hide /run and /var/lib
	trap finish_run EXIT
	trap 'exit 130' INT TERM HUP
	cmd_up "${options[@]}" 9>&-
	# shellcheck source=/dev/null
	(. "$LAB_DIR/env" && PATH=$USER_PATH exec "$@") 9>&-
}
