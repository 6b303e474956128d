start() {
  export PGDATA=$DATA/db
  if [ ! -e $PGDATA/PG_VERSION ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/pw
    initdb --no-sync -k -E UTF8 --locale=C -A scram-sha-256 -U "${POSTGRES_USER:-postgres}" --pwfile=/tmp/pw --wal-segsize=1 ${LOG_DIR:+--waldir=$LOG_DIR}
    rm /tmp/pw
    echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
    printf '%s\n' "listen_addresses='*'" shared_buffers=2MB max_connections=20 min_wal_size=2MB max_wal_size=8MB log_checkpoints=off >>$PGDATA/postgresql.conf
    db=${POSTGRES_DB:-${POSTGRES_USER:-postgres}}
    [ "$db" = postgres ] || echo "CREATE DATABASE \"$db\"" | postgres --single -F postgres
  fi
  chmod 700 $PGDATA # fsGroup widens it
  rm -f $PGDATA/postmaster.pid
  exec postgres
}

ready() {
  pg_isready -q -h 127.0.0.1
}

write() {
  export PGUSER=${POSTGRES_USER:-postgres} PGPASSWORD=$POSTGRES_PASSWORD PGHOST=127.0.0.1
  export PGDATABASE=${POSTGRES_DB:-$PGUSER}
  until pg_isready -q; do sleep 0.2; done
  psql -qc "CREATE TABLE IF NOT EXISTS accounts AS SELECT i AS id, 100 AS balance, repeat('x', 500) AS pad FROM generate_series(1, 10000) i;
    CREATE UNIQUE INDEX IF NOT EXISTS by_id ON accounts (id); CREATE INDEX IF NOT EXISTS by_balance ON accounts (balance)"
  while :; do
    for i in 1 2 3 4 5 6 7 8 9 10; do
      echo "BEGIN; UPDATE accounts SET balance = balance - $i WHERE id = $((RANDOM % 10000 + 1)); UPDATE accounts SET balance = balance + $i WHERE id = $((RANDOM % 10000 + 1)); COMMIT;"
    done
    echo 'CHECKPOINT;'; sleep 0.1
  done | psql -q -v ON_ERROR_STOP=1
}

audit() {
  user=${POSTGRES_USER:-postgres}
  PGPASSWORD=$POSTGRES_PASSWORD psql -h 127.0.0.1 -U "$user" -d "${POSTGRES_DB:-$user}" -Atc 'SELECT sum(balance) FROM accounts'
}

check() {
  PGPASSWORD=$POSTGRES_PASSWORD pg_amcheck -h 127.0.0.1 -U "$POSTGRES_USER" -d "$POSTGRES_DB" --install-missing --heapallindexed --parent-check
}

damage() {
  f=$(ls -S $DATA/db/base/*/* | head -1)
  dd if=/dev/urandom of=$f bs=8192 seek=20 count=400 conv=notrunc
}
