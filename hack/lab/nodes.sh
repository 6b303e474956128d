# shellcheck shell=bash
# Nodes: a kubelet and containerd in namespaces of their own. The machine's network and sysctls are not changed.

# nodes_impossible: print why this machine cannot run nodes, whatever is installed.
nodes_impossible() {
	if ((EUID != 0)); then
		echo "the lab's own nodes need root"
	elif [[ ! -d /sys/fs/cgroup/memory ]]; then
		echo "the lab's own nodes need cgroup v1"
	fi
}

# nodes_unavailable: print why nodes cannot start now.
nodes_unavailable() {
	local tool
	nodes_impossible | grep . && return
	for tool in kubelet kube-{proxy,controller-manager,scheduler} containerd runc mkfs.xfs iptables socat jq /bin/busybox /usr/lib/cni/ptp; do
		have "$tool" || { echo "$tool is not installed" && return; }
	done
}

# All nodes hang off a bridge inside the "cp" namespace, which has no route to anywhere else.
network() {
	local i j n cp=$NS-cp
	for n in cp $(seq -f node%g "$NODES"); do
		ip netns add "$NS-$n"
		echo "$NS-$n" >>"$LAB_DIR/netns"
		ip -n "$NS-$n" link set lo up
		ip netns exec "$NS-$n" sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
	done
	ip -n "$cp" link add br0 address 02:00:00:00:00:01 up type bridge
	ip -n "$cp" addr add "$NET.1/24" dev br0
	for ((i = 1; i <= NODES; i++)); do
		n=$NS-node$i
		ip -n "$cp" link add "node$i" master br0 up type veth peer name eth0 netns "$n"
		ip -n "$n" addr add "$NET.$((10 + i))/24" dev eth0
		ip -n "$n" link set eth0 up
		ip -n "$n" route add default via "$NET.1"
		ip -n "$cp" route add "$PODS.$i.0/24" via "$NET.$((10 + i))"
		for ((j = 1; j <= NODES; j++)); do
			((i == j)) || ip -n "$n" route add "$PODS.$j.0/24" via "$NET.$((10 + j))"
		done
	done
	for i in "$API_PORT" "$S3_PORT"; do # the only ways in from outside: two loopback relays
		start "relay-$i" socat "TCP-LISTEN:$i,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=512" \
			"EXEC:${IN_CP[*]} socat -b 262144 STDIO TCP\\:127.0.0.1\\:$i\\,nodelay,nofork"
	done
}

node() { # NUMBER
	local name=node$1 dir=$LAB_DIR/node$1 ip=$NET.$((10 + $1)) pki=$LAB_DIR/pki
	mkdir -p "$dir"/{lib/lab,log,cni}
	mkfs.xfs -q -m reflink=1 -d "file,name=$dir/disk.img,size=${LAB_DISK:-20G}"
	identity "$name" "/O=system:nodes/CN=system:node:$name" "$NET.1" "IP:$ip"
	cat >"$dir/cni/lab.conflist" <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "$PODS.$1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
	cat >"$dir/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
restrict_oom_score_adj = true # lowering a score needs CAP_SYS_RESOURCE
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni"}
END
	cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$pki/ca.crt"}}
tlsCertFile: "$pki/$name.crt"
tlsPrivateKeyFile: "$pki/$name.key"
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flex
evictionHard: {memory.available: 100Mi} # no disk thresholds: the disk is shared with the machine
imageGCHighThresholdPercent: 100 # a collected image could not be pulled again
END
	start "$name" env -u HTTPS_PROXY -u https_proxy nsenter "--net=/run/netns/$NS-$name" \
		unshare --mount --uts --ipc --pid --fork --kill-child --mount-proc "$SELF" _cgroup "$1"
}

# _cgroup: move into a child of the caller's cgroups, so that pods stay within the caller's limits.
node_cgroup() {
	local ctl path dir f
	while IFS=: read -r _ ctl path; do
		dir=/sys/fs/cgroup/${ctl#name=}${path%/}/$NS-node$1
		[[ -n $ctl && -d ${dir%/*} ]] || continue
		mkdir -p "$dir"
		echo "$dir" >>"$LAB_DIR/cgroups"
		if [[ $ctl == cpuset ]]; then for f in cpuset.{cpus,mems}; do cat "$dir/../$f" >"$dir/$f"; done; fi
		echo $$ >"$dir/cgroup.procs"
	done <<<"$(</proc/self/cgroup)"
	exec unshare --cgroup "$SELF" _init "$1"
}

# _init: process 1 of a node. When it dies, the node's processes and mounts go with it.
node_init() {
	local name=node$1 dir=$LAB_DIR/node$1 ctl kv tar
	(($$ == 1)) || die "_init is internal"
	echo "$name" >/proc/sys/kernel/hostname
	umount -R /sys
	mount -t sysfs sysfs /sys
	mount -t tmpfs cgroup /sys/fs/cgroup
	while IFS=: read -r _ ctl _; do
		[[ -n $ctl ]] || continue
		mount --mkdir -t cgroup -o "${ctl/#name=/none,name=}" cgroup "/sys/fs/cgroup/${ctl#name=}"
	done </proc/self/cgroup
	mount -t tmpfs run /run
	mount --bind "$dir/lib" /var/lib
	mount --bind "$dir/log" /var/log
	mount -o loop "$dir/disk.img" /var/lib/lab
	# The kubelet would set these for the whole machine: give it private stand-ins.
	for kv in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${kv#*=}" >"/run/sysctl-${kv//[\/=]/-}"
		mount --bind "/run/sysctl-${kv//[\/=]/-}" "/proc/sys/${kv%=*}"
	done
	mount --make-rshared / # for mountPropagation; the machine's own mounts are not peers
	containerd --config "$dir/containerd.toml" >/var/log/containerd.log 2>&1 &
	until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.1; done
	for tar in "$LAB_DIR"/images/*.tar; do ctr -n k8s.io images import "$tar"; done
	kube-proxy --kubeconfig "$LAB_DIR/proxy.kubeconfig" --cluster-cidr "$PODS.0.0/16" --oom-score-adj 0 \
		--conntrack-max-per-core 0 >/var/log/kube-proxy.log 2>&1 &
	kubelet --config "$dir/kubelet.yaml" --kubeconfig "$LAB_DIR/$name.kubeconfig" \
		--node-ip "$NET.$((10 + $1))" >/var/log/kubelet.log 2>&1 &
	wait
}

node_ready() { [[ $(kc get node "$1" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]; }

node_names() { if [[ -n $KIND ]]; then kind get nodes --name "$KIND"; else seq -f node%g "$NODES"; fi; }

start_nodes() {
	local i
	identity proxy /CN=system:kube-proxy "$NET.1"
	pack "$PAUSE" '{"Entrypoint": ["sh", "-c", "trap exit TERM INT; while :; do sleep 86400 & wait; done"]}' >/dev/null
	pack busybox:lab '{"Cmd": ["sh"]}' >/dev/null
	for ((i = 1; i <= NODES; i++)); do node "$i"; done
	for ((i = 1; i <= NODES; i++)); do await "node$i" node_ready "node$i"; done
}

cmd_exec() {
	local pid
	(($# > 1)) || usage
	[[ $1 != cp ]] || exec "${IN_CP[@]}" "${@:2}"
	[[ -z $KIND ]] || kind_exec "$@"
	if [[ $1 != node* || ! -f $LAB_DIR/pid/$1 ]] || ! alive "$LAB_DIR/pid/$1"; then die "$1 is not running"; fi
	read -r pid _ <"$LAB_DIR/pid/$1"
	exec nsenter --target "$(pgrep -P "$pid")" --mount --uts --ipc --net --pid "${@:2}"
}
