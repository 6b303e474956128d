# Recovers the MariaDB or MySQL in $DB as after a crash, and checks every table.
PATH=$PATH:/usr/sbin:/usr/libexec
server=$(command -v mariadbd || command -v mysqld) || cannot "the image has no mariadbd or mysqld"
checker=$(command -v mariadb-check || command -v mysqlcheck) || dumper=$(command -v mysqldump) || cannot "the image has no mysqlcheck or mysqldump"
unset MYSQL_PWD MYSQL_HOST MYSQL_TCP_PORT
"$server" --user="$(id -u)" --datadir="$DB" --innodb-log-group-home-dir="${LOG:-$DB}" --skip-grant-tables --skip-networking --socket="$WORK/socket" \
	--pid-file="$WORK/pid" --log-error="$WORK/log.err" --tmpdir="$WORK" --skip-log-bin --innodb-buffer-pool-size=64M --innodb-use-native-aio=0 \
	--secure-file-priv="$WORK" --loose-mysqlx=0 --loose-skip-slave-start --loose-wsrep-on=OFF --loose-wsrep-provider=none >"$WORK/out" 2>&1 &
pid=$!
trap 'kill -9 $pid 2>/dev/null || :; grep -hs ERROR "$WORK/out" "$WORK/log.err" | tail -n 3' EXIT
until grep -qs 'ready for connections' "$WORK/log.err"; do
	kill -0 $pid
	sleep 0.2
done
if [ -n "$checker" ]; then
	"$checker" --no-defaults -uroot -S "$WORK/socket" --all-databases --extended >"$WORK/tables"
else
	"$dumper" --no-defaults -uroot -S "$WORK/socket" --all-databases --single-transaction >/dev/null
fi
# The checker can exit with 0 on a corrupt table, and a page that is ahead of the redo log shows only in the server's log.
if grep -siE '^error *:' "$WORK/tables" || grep -q '\[ERROR\].*InnoDB' "$WORK/log.err"; then exit 1; fi
