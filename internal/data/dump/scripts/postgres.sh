# shellcheck shell=sh

query() { psql -X -w -At -d postgres -c "$1" </dev/null; }

is_superuser() {
	export PGUSER="$1" PGPASSWORD="$2"
	answer=$(query 'SHOW is_superuser' 2>&1) && [ "$answer" = on ] && return
	[ "$answer" != off ] || answer="$1 is no superuser"
	why="$why $answer."
	return 1
}

# Bitnami's custom user is no superuser, and the official image's takes the place of postgres.
connect() {
	# These may name another server, such as the original of a clone.
	unset PGHOSTADDR PGSERVICE
	case ${PGHOST:-} in
	*,*) unset PGHOST ;;
	/* | localhost | 127.0.0.1 | ::1) ;;
	*) unset PGHOST ;;
	esac
	PGPORT=$(port "${PGPORT:-}" "${POSTGRESQL_PORT_NUMBER:-}" 5432)
	export PGPORT PGCONNECT_TIMEOUT=30
	user=$(setting POSTGRESQL_USERNAME POSTGRES_USERNAME POSTGRES_USER POSTGRESQL_USER PGUSER)
	password=$(setting POSTGRESQL_PASSWORD POSTGRES_PASSWORD PGPASSWORD)
	admin=$(setting POSTGRESQL_POSTGRES_PASSWORD POSTGRES_POSTGRES_PASSWORD POSTGRESQL_ADMIN_PASSWORD)
	why=
	for host in "${PGHOST:-}" "${PGHOST:-127.0.0.1}"; do
		[ -z "$host" ] || export PGHOST="$host"
		if [ -n "$admin" ] && is_superuser postgres "$admin"; then return; fi
		if is_superuser "${user:-postgres}" "$password"; then return; fi
	done
	fail "cannot sign in as a superuser:$why"
}

is_replica() { [ "$(query 'SELECT pg_is_in_recovery()')" = t ]; }

dump() { pg_dumpall -w --clean --if-exists --lock-wait-timeout=60000; }

load() { psql -X -w -q -d postgres -v ON_ERROR_STOP=1 -v VERBOSITY=terse -f - >/dev/null; }
