# shellcheck shell=bash
# Images for nodes that have no registry to pull from.

# busybox_root ROOT: the files that every image starts from.
busybox_root() {
	local f
	install -d "$1"/{.,bin,etc,usr/local/bin} && install -dm 1777 "$1/tmp"
	install /bin/busybox "$1/bin"
	/bin/busybox --list | grep -vx busybox | while read -r f; do ln -s busybox "$1/bin/$f"; done
	printf '%s\n' root:x:0:0::/:/bin/sh nobody:x:65534:65534::/:/bin/false >"$1/etc/passwd"
}

# libraries FILE: print the loader and the libraries that it needs, unless it is static.
libraries() { if ldd "$1"; then ldd /bin/true; fi 2>/dev/null | sed -n 's|^[^/]*\(/[^ ]*\) (.*|\1|p'; }

# write_archive WORK NAME:TAG COMMAND-JSON ARCHIVE: make a one-layer OCI archive of WORK/root.
write_archive() {
	local tmp=$1 name=$2 cmd=$3 layer config
	[[ $name == */* ]] || name=library/$name # spell the name out as the kubelet does
	[[ ${name%%/*} == *[.:]* || $name == localhost/* ]] || name=docker.io/$name
	install -d "$tmp/oci/blobs/sha256"
	blob() { # MEDIA-TYPE: store standard input, print its descriptor
		local sum
		sum=$(tee "$tmp/blob-$1" | openssl dgst -sha256 -r | cut -c-64)
		echo "{\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$sum\", \"size\": $(stat -c %s "$tmp/blob-$1")}"
		mv "$tmp/blob-$1" "$tmp/oci/blobs/sha256/$sum"
	}
	layer=$(tar -C "$tmp/root" --sort=name --mtime=@0 --owner=0 --group=0 -c . | blob layer.v1.tar)
	config=$(jq --arg arch "$(dpkg --print-architecture)" --argjson cmd "$cmd" '{architecture: $arch, os: "linux",
		config: ({Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"]} + $cmd), rootfs: {type: "layers", diff_ids: [.digest]}}' <<<"$layer" | blob config.v1+json)
	echo "{\"schemaVersion\": 2, \"config\": $config, \"layers\": [$layer]}" | blob manifest.v1+json |
		jq --arg n "$name" '{schemaVersion: 2, manifests: [. + {annotations: {"io.containerd.image.name": $n}}]}' >"$tmp/oci/index.json"
	echo '{"imageLayoutVersion": "1.0.0"}' >"$tmp/oci/oci-layout"
	tar -C "$tmp/oci" -cf "$4" oci-layout index.json blobs
}

# pack NAME:TAG COMMAND-JSON FILE...: write an archive of busybox and the files, and print its path.
pack() {
	local f tmp out=$LAB_DIR/images/${1//[\/:]/_}.tar
	tmp=$(mktemp -d "$LAB_DIR/pack.XXXXXX")
	busybox_root "$tmp/root"
	for f in "${@:3}"; do
		install "$f" "$tmp/root/usr/local/bin"
		libraries "$f" | xargs -I{} install -D {} "$tmp/root{}"
	done
	write_archive "$tmp" "$1" "$2" "$out"
	rm -rf "$tmp" && echo "$out"
}

cmd_load() {
	local node nodes
	(($# == 1)) || usage
	[[ -f $1 ]] || die "no such file: $1"
	nodes=$(node_names)
	[[ -n $nodes ]] || die "this lab has no nodes"
	for node in $nodes; do "$SELF" exec "$node" ctr -n k8s.io images import - <"$1" >&2; done
}

cmd_image() {
	local file tar cmd='{"Cmd": ["sh"]}'
	[[ ${1:-} == ?*:?* ]] || usage
	for file in /bin/busybox "${@:2}"; do [[ -f $file ]] || die "no such file: $file"; done
	if (($# > 1)); then cmd=$(jq -n --arg f "/usr/local/bin/${2##*/}" '{Entrypoint: [$f]}'); fi
	tar=$(pack "$1" "$cmd" "${@:2}")
	cmd_load "$tar"
	rm "$tar"
}
