# shellcheck shell=sh

query() { "$client" -uroot "-h$host" ${tcp:+"-P$tcp"} -Nse "$1" </dev/null; }

connect() {
	client=$(command -v mariadb || command -v mysql) || fail "the container has neither mariadb nor mysql"
	MYSQL_PWD=$(setting MARIADB_ROOT_PASSWORD MYSQL_ROOT_PASSWORD MARIADB_MASTER_ROOT_PASSWORD MYSQL_MASTER_ROOT_PASSWORD MYSQL_PWD)
	export MYSQL_PWD
	why=
	for tcp in '' "$(port "${MARIADB_PORT_NUMBER:-}" "${MYSQL_PORT_NUMBER:-}" "${MYSQL_PORT:-}" 3306)"; do
		# The host is always given, since a variable or an option file may name another server.
		if [ -n "$tcp" ]; then host=127.0.0.1; else host=localhost; fi
		if version=$(query 'SELECT VERSION()' 2>&1); then return; fi
		why="$why $version."
	done
	fail "cannot sign in as root:$why"
}

is_replica() { [ -n "$(query 'SHOW REPLICA STATUS' 2>/dev/null || query 'SHOW SLAVE STATUS')" ]; }

dump() {
	program=$(command -v mariadb-dump || command -v mysqldump) || fail "the container has neither mariadb-dump nor mysqldump"
	case $version in *MariaDB*) ;; *) set -- --set-gtid-purged=OFF ;; esac
	"$program" -uroot "-h$host" ${tcp:+"-P$tcp"} --all-databases --single-transaction --quick --routines --events --triggers \
		--hex-blob --comments --skip-dump-date --max-allowed-packet=1G "$@"
	others=$(query "SELECT COUNT(*) FROM information_schema.tables WHERE engine <> 'InnoDB'
		AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')")
	[ "$others" = 0 ] || echo cofferdam:not-innodb >&2
}

# The accounts that the image made keep their passwords, which the pod and its probes go on using.
load() {
	case $version in *MariaDB*) accounts=mysql.global_priv ;; *) accounts=mysql.user ;; esac
	{
		echo "CREATE TEMPORARY TABLE mysql.cofferdam_kept AS SELECT * FROM $accounts WHERE User IN ('root', 'healthcheck');"
		cat
		echo "REPLACE INTO $accounts SELECT * FROM mysql.cofferdam_kept; FLUSH PRIVILEGES;"
	} | "$client" -uroot "-h$host" ${tcp:+"-P$tcp"} --binary-mode --max-allowed-packet=1G >/dev/null
}
