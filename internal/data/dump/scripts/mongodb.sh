# shellcheck shell=sh

# tool PROGRAM ARGUMENT... gives the password as a configuration file that is a pipe.
tool() {
	if [ -z "$password" ]; then
		"$@" --host=127.0.0.1 --port="$tcp"
		return
	fi
	{
		printf "password: '%s'\n" "$(printf %s "$password" | sed "s/'/''/g")" |
			"$@" --host=127.0.0.1 --port="$tcp" --username="${user:-root}" --authenticationDatabase=admin --config=/dev/fd/3 3<&0 <&4
	} 4<&0
}

connect() {
	user=$(setting MONGO_INITDB_ROOT_USERNAME MONGODB_ROOT_USER MONGODB_INITIAL_PRIMARY_ROOT_USER)
	password=$(setting MONGO_INITDB_ROOT_PASSWORD MONGODB_ROOT_PASSWORD MONGODB_INITIAL_PRIMARY_ROOT_PASSWORD)
	tcp=$(port "${MONGODB_PORT_NUMBER:-}" 27017)
	shell=$(command -v mongosh || command -v mongo) || fail "the container has neither mongosh nor mongo"
	role=$("$shell" --quiet --host 127.0.0.1 --port "$tcp" --eval 'var h = db.isMaster();
		print("role=" + (h.ismaster ? (h.setName ? "primary" : "standalone") : h.primary ? "replica" : "none"))' 2>&1 </dev/null) || fail "$role"
	case $role in *role=none*) fail "its replica set has no primary" ;; esac
	why=$(tool mongodump --db=admin --collection=system.version --archive 2>&1 >/dev/null </dev/null) || fail "$why"
}

is_replica() { case $role in *role=replica*) ;; *) return 1 ;; esac }

# Collections that are dumped side by side interleave differently each time, and would not deduplicate.
dump() {
	case $role in
	*role=standalone*)
		tool mongodump --archive --numParallelCollections=1
		echo cofferdam:standalone >&2
		;;
	*)
		tool mongodump --archive --numParallelCollections=1 --oplog
		echo cofferdam:oplog >&2
		;;
	esac
}

load() { tool mongorestore --archive --drop --stopOnError "$@"; }
