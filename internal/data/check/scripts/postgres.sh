# Recovers the cluster in $DB as after a crash, and reads every table and index.
PATH=/usr/lib/postgresql/$(cat "$DB/PG_VERSION")/bin:$PATH
command -v pg_ctl >/dev/null || cannot "the image has no pg_ctl"
chmod 700 "$DB" 2>/dev/null || :
rm -f "$DB/postmaster.pid" "$DB/standby.signal" "$DB/recovery.signal" "$DB/recovery.conf"
# The workload's own settings name certificates, archives and peers. Only its libraries are needed.
libraries=$(postgres -D "$DB" -C shared_preload_libraries 2>/dev/null) || :
rm -f "$DB/postgresql.auto.conf"
echo 'local all all trust' >"$WORK/hba"
cat >"$WORK/conf" <<END
hba_file = '$WORK/hba'
ident_file = '/dev/null'
unix_socket_directories = '$WORK'
listen_addresses = ''
shared_preload_libraries = '$libraries'
shared_buffers = 32MB
max_prepared_transactions = 256
max_locks_per_transaction = 256
max_replication_slots = 256
wal_level = logical
autovacuum = off
fsync = off
END
unset PGPASSWORD PGOPTIONS PGSSLMODE PGSERVICE PGHOSTADDR
export PGHOST="$WORK" PGPORT=5432 PGDATABASE=template1
# Single-user mode names the first superuser.
PGUSER=$(echo 'SELECT rolname FROM pg_authid WHERE oid = 10' | postgres --single -D "$DB" -c config_file="$WORK/conf" template1 | sed -n 's/.*rolname = "\([^"]*\)".*/\1/p')
[ -n "$PGUSER" ]
export PGUSER
pg_ctl -s -w -t 86400 -D "$DB" -l "$WORK/log" -o "-c config_file=$WORK/conf" start || { tail -n 5 "$WORK/log" && exit 1; }
trap 'pg_ctl -s -D "$DB" -m immediate stop' EXIT
if command -v pg_amcheck >/dev/null && [ "$(psql -XAtc "SELECT 1 FROM pg_available_extensions WHERE name = 'amcheck'")" = 1 ]; then
	pg_amcheck --all --install-missing --heapallindexed
else
	pg_dumpall >/dev/null
fi
