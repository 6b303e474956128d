# shellcheck shell=bash
# Installs tools under $LAB_TOOLS. What cannot be installed is left out, and `up` says so.

K8S_VERSION=1.34.3 ETCD_VERSION=v3.6.17 SETUP_ENVTEST_VERSION=v0.25.3
AZURITE_VERSION=3.35.0 FAKE_GCS_VERSION=v1.56.1 GOLANGCI_LINT_VERSION=2.12.2
HELM_VERSION=4.2.0 POSTGRESQL_VERSION=18.6 GORELEASER_VERSION=2.11.2 SYFT_VERSION=1.44.0
RCLONE_VERSION=1.73.3 GARAGE_VERSION=2.2.0 SEAWEEDFS_VERSION=4.18 VERSITYGW_VERSION=v1.8.0
CLUSTER_TOOLS=(kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl minio runc)
NODE_PACKAGES=(containerd containernetworking-plugins busybox-static bindfs btrfs-progs xfsprogs iptables iproute2 socat jq openssl curl procps)

link_tools() { ln -sf "$@" "$LAB_TOOLS/bin"; }

# link_from_path NAME: use the user's own copy of a tool, if there is one.
link_from_path() {
	local path
	! installed "$1" || return 0
	if path=$(PATH=$USER_PATH command -v "$1"); then link_tools "$(realpath -s "$path")"; fi
}

conda_install() { # DIRECTORY PACKAGE...
	[[ ! -e $1/.complete ]] || return 0
	say "installing ${*:2}"
	rm -rf "$1"
	micromamba create -q -y -p "$1" --override-channels -c conda-forge "${@:2}"
	touch "$1/.complete"
}

go_install() { # NAME PACKAGE VERSION
	local dir=$LAB_TOOLS/$1-$3
	if [[ ! -x $dir/$1 ]]; then
		say "building $1 $3"
		GOBIN=$dir go install "$2@$3"
	fi
	link_tools "$dir/$1"
}

install_node_packages() {
	local p missing=()
	[[ -z $(nodes_impossible) && -z ${LAB_KIND_CLUSTER:-} ]] && have apt-get || return 0
	for p in "${NODE_PACKAGES[@]}"; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$p" 2>/dev/null) == installed ]] || missing+=("$p")
	done
	if ((${#missing[@]})); then
		say "installing ${missing[*]}"
		apt-get update -qq
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
	fi
	# Legacy iptables also works on kernels that have no nftables expressions built in.
	for p in ip{,6}tables{,-save,-restore}; do ln -sf /usr/sbin/xtables-legacy-multi "$LAB_TOOLS/bin/$p"; done
}

# Distributions ship etcd 3.4, which fails watch-list requests. Its module has replace
# directives, which `go install` refuses, so it is built as a tool of an empty module.
install_etcd() {
	local dir=$LAB_TOOLS/etcd-$ETCD_VERSION
	if [[ ! -x $dir/etcd ]]; then (
		say "building etcd $ETCD_VERSION"
		export GOFLAGS="${GOFLAGS:-} -mod=mod"
		mkdir -p "$dir" && cd "$dir"
		{
			[[ -f go.mod ]] || go mod init etcd
			go get -tool "go.etcd.io/etcd/server/v3@$ETCD_VERSION"
		} 2>get.log || { cat get.log; exit 1; }
		go build -o etcd go.etcd.io/etcd/server/v3
	) fi
	link_tools "$dir/etcd"
}

# Upstream's snapshot controller, sidecar and CRDs, at the versions in hack/csitools/go.mod.
# Its libraries are kept at our own versions, so that they are compiled once.
install_csitools() {
	local module=$HERE/../csitools dir
	dir=$LAB_TOOLS/csitools-$(cksum <"$module/go.mod" | cut -d' ' -f1)
	if [[ ! -e $dir/.complete ]]; then (
		say "building snapshot-controller and csi-snapshotter"
		mkdir -p "$dir/snapshot-crds" && cd "$module"
		go build -buildvcs=false -ldflags='-s -w' -o "$dir/" tool
		client=$(go list -m -f '{{.Dir}}' github.com/kubernetes-csi/external-snapshotter/client/v8)
		install -m 644 "$client"/config/crd/*.k8s.io_*.yaml "$dir/snapshot-crds"
		touch "$dir/.complete"
	) fi
	link_tools "$dir"/{snapshot-controller,csi-snapshotter,snapshot-crds}
}

# cert-manager's controllers, webhook and CRDs, at the version in hack/certmanager/go.mod. The first build takes minutes.
install_certmanager() {
	local module=$HERE/../certmanager dir source
	dir=$LAB_TOOLS/certmanager-$(cat "$module"/{go.mod,main.go} | cksum | cut -d' ' -f1)
	if [[ ! -e $dir/.complete ]]; then (
		say "building cert-manager"
		mkdir -p "$dir/cert-manager-crds" && cd "$module"
		go build -buildvcs=false -ldflags='-s -w' -o "$dir/cert-manager" .
		source=$(go list -m -f '{{.Dir}}' github.com/cert-manager/cert-manager)
		install -m 644 "$source"/deploy/crds/*.yaml "$dir/cert-manager-crds"
		touch "$dir/.complete"
	) fi
	link_tools "$dir"/cert-manager{,-crds}
}

# Upstream's external-provisioner, at the version in hack/csiprovisioner/go.mod.
install_csiprovisioner() {
	local module=$HERE/../csiprovisioner dir
	dir=$LAB_TOOLS/csiprovisioner-$(cksum <"$module/go.mod" | cut -d' ' -f1)
	if [[ ! -x $dir/csi-provisioner ]]; then
		say "building csi-provisioner"
		go -C "$module" build -buildvcs=false -ldflags='-s -w' -o "$dir/" tool
	fi
	link_tools "$dir/csi-provisioner"
}

install_envtest() {
	local dir
	say "no micromamba and no kube-apiserver on PATH: using setup-envtest's, which comes with no controller manager"
	link_from_path setup-envtest
	installed setup-envtest || go_install setup-envtest sigs.k8s.io/controller-runtime/tools/setup-envtest "$SETUP_ENVTEST_VERSION"
	dir=$(setup-envtest use "${K8S_VERSION%.*}.x" --bin-dir "$LAB_TOOLS/envtest" -p path)
	link_tools "$dir"/{kube-apiserver,kubectl}
}

install_cluster() {
	local tool conda=$LAB_TOOLS/k8s-$K8S_VERSION
	install_node_packages
	if have micromamba; then
		conda_install "$conda" kubernetes-{server,node,client}="$K8S_VERSION" minio-server runc
		link_tools "${CLUSTER_TOOLS[@]/#/$conda/bin/}"
	fi
	for tool in "${CLUSTER_TOOLS[@]}"; do link_from_path "$tool"; done
	installed kube-apiserver || install_envtest
	install_etcd
}

install_stores() {
	local dir=$LAB_TOOLS/azurite-$AZURITE_VERSION
	if have npm; then
		if [[ ! -e $dir/.complete ]]; then
			say "installing Azurite $AZURITE_VERSION"
			mkdir -p "$dir"
			npm install --prefix "$dir" --ignore-scripts --no-audit --no-fund --loglevel error "azurite@$AZURITE_VERSION"
			touch "$dir/.complete"
		fi
		link_tools "$dir/node_modules/.bin/azurite-blob"
	fi
	link_from_path azurite-blob
	go_install fake-gcs-server github.com/fsouza/fake-gcs-server "$FAKE_GCS_VERSION"
	conda_tools rclone "$RCLONE_VERSION" rclone
	conda_tools garage "$GARAGE_VERSION" garage
	debian_tool tinyproxy-bin usr/bin/tinyproxy
}

# The S3 servers that only `make test-third-party` runs. The first build of versitygw takes minutes.
install_morestores() {
	conda_tools seaweedfs "$SEAWEEDFS_VERSION" weed
	go_install versitygw github.com/versity/versitygw/cmd/versitygw "$VERSITYGW_VERSION"
}

# conda_tools PACKAGE VERSION PROGRAM...: from conda-forge, or else from PATH.
conda_tools() {
	local tool dir=$LAB_TOOLS/$1-$2
	if have micromamba; then conda_install "$dir" "$1=$2"; fi
	for tool in "${@:3}"; do
		if [[ -x $dir/bin/$tool ]]; then link_tools "$dir/bin/$tool"; else link_from_path "$tool"; fi
	done
}

# debian_tool PACKAGE PATH: a program from PATH, or else from the distribution's package.
# That is unpacked, as installing it might start a server.
debian_tool() {
	local tool=${2##*/} dir=$LAB_TOOLS/${2##*/}
	link_from_path "$tool"
	! installed "$tool" && have apt-get || return 0
	say "unpacking $tool"
	rm -rf "$dir" && mkdir -p "$dir"
	apt_has "$1" || apt-get update -qq
	(cd "$dir" && apt-get download -qq "$1" && dpkg-deb --fsys-tarfile ./*.deb | tar -x "./$2" && rm ./*.deb)
	link_tools "$dir/$2"
}

apt_has() { apt-cache show "$1" 2>/dev/null | grep '^Filename:' >/dev/null; }

# conda-forge's Prometheus comes without promtool.
install_promtool() {
	local package=prometheus
	link_from_path promtool
	! installed promtool && have apt-get || return 0
	apt_has prometheus || apt-get update -qq
	if apt_has promtool; then package=promtool; fi
	debian_tool "$package" usr/bin/promtool
}

# What users run beside Cofferdam: Helm for the chart, promtool for the alert rules, and databases.
install_apps() {
	conda_tools kubernetes-helm "$HELM_VERSION" helm
	install_promtool
	conda_tools postgresql "$POSTGRESQL_VERSION" postgres initdb pg_ctl psql
	install_databases
}

install_lint() {
	local conda=$LAB_TOOLS/lint-$GOLANGCI_LINT_VERSION
	if have micromamba; then
		conda_install "$conda" "golangci-lint=$GOLANGCI_LINT_VERSION" shellcheck actionlint
		link_tools "$conda"/bin/{golangci-lint,shellcheck,actionlint}
	else
		go_install golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint "v$GOLANGCI_LINT_VERSION"
		link_from_path shellcheck
		link_from_path actionlint
	fi
}

install_release() {
	conda_tools goreleaser "$GORELEASER_VERSION" goreleaser
	conda_tools syft "$SYFT_VERSION" syft
	conda_tools kubernetes-helm "$HELM_VERSION" helm
}

cmd_install() {
	local part
	(($#)) || set -- cluster stores csitools apps
	export GOWORK=off CGO_ENABLED=0
	mkdir -p "$LAB_TOOLS/bin"
	for part; do
		case $part in cluster | stores | csitools | apps | certmanager | csiprovisioner | morestores | lint | release) "install_$part" ;; *) usage ;; esac
	done
} >&2
