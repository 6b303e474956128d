# shellcheck shell=bash disable=SC2034 # the other files use these variables
# Settings, and the supervision of the lab's processes.

export LAB_TOOLS=${LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/cofferdam/tools} LAB_PORT=${LAB_PORT:-16000}
LAB_DIR=$(readlink -m "${LAB_DIR:-/tmp/cofferdam-lab}")
USER_PATH=$PATH
export LAB_DIR PATH=$LAB_TOOLS/bin:$PATH:/usr/sbin:/sbin

NET=10.200.0 SERVICES=10.96.0 PODS=10.244 # exist only inside the lab's network namespaces
PAUSE=lab.local/pause:1 S3_KEY=labadmin S3_SECRET=labsecret S3_BUCKET=lab

usage() { sed -n 's/^#   lab/usage: lab/p' "$SELF" >&2; exit 2; }
say() { echo "lab: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }
installed() { [[ -x $LAB_TOOLS/bin/$1 ]]; }
kc() { kubectl --kubeconfig "$LAB_DIR/admin.kubeconfig" --cache-dir "$LAB_DIR/cache" --request-timeout 5s "$@"; }
ports_free() { [[ -z $(ss -Hltn "sport >= $1 and sport <= $(($1 + 3))") ]]; }

# load_settings: read what `up` recorded. NODES counts the lab's own nodes; KIND names a borrowed cluster.
load_settings() {
	[[ -f $LAB_DIR/settings ]] || die "no lab in $LAB_DIR"
	read -r LAB_PORT NODES KIND <"$LAB_DIR/settings"
	NS=lab$LAB_PORT API_PORT=$LAB_PORT S3_PORT=$((LAB_PORT + 1))
	IN_CP=() BIND=127.0.0.1 ADDR=127.0.0.1
	if ((NODES)); then IN_CP=(nsenter "--net=/run/netns/$NS-cp") BIND=0.0.0.0 ADDR=$NET.1; fi
}

# A process is recorded with its start time, so a reused pid is never signalled.
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }
alive() { local p t; read -r p t <"$1" && [[ -n $t && $(born "$p") == "$t" ]]; }
start() { # NAME COMMAND...
	setsid "${@:2}" </dev/null >"$LAB_DIR/log/$1.log" 2>&1 &
	echo "$! $(born $!)" >"$LAB_DIR/pid/$1" && disown
}
await() { # DESCRIPTION COMMAND...
	local f end=$((SECONDS + ${LAB_TIMEOUT:-120}))
	until "${@:2}" >/dev/null 2>&1; do
		for f in "$LAB_DIR"/pid/*; do
			[[ ! -e $f ]] || alive "$f" || { tail -n 15 "$LAB_DIR/log/${f##*/}.log" >&2; die "${f##*/} exited"; }
		done
		((SECONDS < end)) || die "timed out waiting for $1"
		sleep 0.3
	done
}
