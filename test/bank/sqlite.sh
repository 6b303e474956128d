start() {
  mkdir -p $DATA/db
  sqlite3 $DATA/db/bank.db "PRAGMA journal_mode = WAL; BEGIN; CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, balance INT, pad TEXT);
    CREATE INDEX IF NOT EXISTS by_balance ON accounts (balance);
    INSERT OR IGNORE INTO accounts SELECT value, 100, printf('%.500c', 'x') FROM generate_series(1, 10000); COMMIT"
  touch /tmp/ready
  exec sleep 86400
}

ready() {
  test -e /tmp/ready
}

write() {
  until [ "$(sqlite3 -readonly $DATA/db/bank.db 'SELECT count(*) FROM accounts' 2>/dev/null)" = 10000 ]; do sleep 0.2; done
  while :; do
    for i in 1 2 3 4 5 6 7 8 9 10; do
      echo "BEGIN IMMEDIATE; UPDATE accounts SET balance = balance - $i WHERE id = $((RANDOM % 10000 + 1)); UPDATE accounts SET balance = balance + $i WHERE id = $((RANDOM % 10000 + 1)); COMMIT;"
    done
    echo 'PRAGMA wal_checkpoint(TRUNCATE);'; sleep 0.03
  done | sqlite3 -bail -cmd '.timeout 10000' $DATA/db/bank.db >/dev/null
}

audit() {
  sqlite3 -cmd '.timeout 10000' $DATA/db/bank.db 'SELECT sum(balance) FROM accounts'
}

check() {
  [ "$(sqlite3 "$DATA/db/bank.db" 'PRAGMA integrity_check')" = ok ]
}

damage() {
  dd if=/dev/urandom of=$DATA/db/bank.db bs=4096 seek=20 count=200 conv=notrunc
}
