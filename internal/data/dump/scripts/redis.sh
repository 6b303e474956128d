# shellcheck shell=sh

cli() { redis-cli -p "$tcp" "$@"; }

config() { cli config get "$1" | sed -n 2p; }

must() {
	answer=$(cli "$@" 2>&1) || :
	case $answer in OK*) ;; *) fail "$*: $answer" ;; esac
}

answers() {
	if [ -n "$1" ]; then export REDISCLI_AUTH="$1"; else unset REDISCLI_AUTH; fi
	why=$(cli ping 2>&1 </dev/null) && [ "$why" = PONG ]
}

# The official image has no variable for the password, so the server's configuration file is tried too.
connect() {
	tcp=$(port "${REDIS_PORT_NUMBER:-}" "${REDIS_PORT:-}" 6379)
	given=$(setting REDIS_PASSWORD REDIS_MASTER_PASSWORD REDISCLI_AUTH)
	if answers "$given"; then return; fi
	first=$why
	if answers ''; then return; fi
	for file in /usr/local/etc/redis/redis.conf /etc/redis/redis.conf; do
		if [ -r "$file" ] && answers "$(sed -n 's/^requirepass  *//p' "$file" | tail -n 1 | sed 's/^"\(.*\)"$/\1/')"; then return; fi
	done
	fail "cannot sign in: $first"
}

is_replica() { cli info replication | grep -q '^role:slave' && ! is_following_us; }

is_following_us() { [ "$(config replicaof)" = "127.0.0.1 $source_port" ]; }

source_port=46379

dump() { cli --rdb -; }

# No command reads an RDB. So a second server opens it, and the real one replicates from that for a moment.
load() {
	dir=$(config dir </dev/null)
	[ -d "$dir" ] || fail "a load needs the command CONFIG"
	work=$dir/cofferdam-load
	for _ in $(seq 600); do # an interrupted load goes on by itself
		if [ -s "$work/pid" ] && grep -q cofferdam-load "/proc/$(cat "$work/pid")/cmdline" 2>/dev/null; then sleep 1; else break; fi
	done
	rm -rf "$work"
	mkdir -m 700 "$work"
	echo $$ >"$work/pid"
	server='' auth=$(config masterauth </dev/null)
	trap '' PIPE HUP
	trap 'set +e; if is_following_us; then cli replicaof no one; fi; printf %s "$auth" | cli -x config set masterauth; kill $server; wait; rm -rf "$work"' EXIT
	exec >/dev/null
	cat >"$work/dump.rdb"
	key=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
	{
		printf '%s\n' "port $source_port" 'bind 127.0.0.1' "dir \"$work\"" 'save ""' "requirepass $key" "databases $(config databases)" \
			'repl-diskless-sync yes' 'repl-diskless-sync-delay 0'
		cli module list | sed -n '/^path$/{n;s/^\/.*/loadmodule &/p;}'
	} | redis-server - >"$work/log" 2>&1 &
	server=$!
	until [ "$(REDISCLI_AUTH=$key redis-cli -p $source_port ping 2>&1)" = PONG ]; do
		kill -0 $server 2>/dev/null || fail "the dump cannot be opened: $(tail -n 5 "$work/log")"
		sleep 0.2
	done
	printf %s "$key" | must -x config set masterauth
	must replicaof 127.0.0.1 $source_port
	idle=0
	while state=$(cli info 2>&1) && ! echo "$state" | grep -q '^master_link_status:up'; do
		echo "$state" | grep -Eq '^(master_sync_in_progress|loading):1' || idle=$((idle + 1))
		[ $idle -lt 600 ] || fail "the server did not take the dump: $(tail -n 5 "$work/log")"
		sleep 0.2
	done
	echo "$state" | grep -q '^master_link_status:up' || fail "$state"
	must replicaof no one
	# It must be on disk before it counts as loaded.
	while cli info persistence | grep -Eq '^(aof_rewrite_(in_progress|scheduled)|rdb_bgsave_in_progress):1'; do sleep 0.2; done
	if [ "$(config appendonly)" = yes ]; then
		cli info persistence | grep -q '^aof_last_bgrewrite_status:ok' || fail "the server could not write its append-only file"
	elif [ -n "$(config save)" ]; then
		must save
	fi
}
