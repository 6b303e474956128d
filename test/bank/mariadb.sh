start() {
  o="--datadir=$DATA/db --innodb-log-file-size=4M --innodb-buffer-pool-size=8M --innodb-log-buffer-size=2M --key-buffer-size=64K --aria-pagecache-buffer-size=1M --innodb-use-native-aio=0 --skip-name-resolve ${LOG_DIR:+--innodb-log-group-home-dir=$LOG_DIR}"
  mkdir -p $DATA/db $LOG_DIR
  if [ ! -d $DATA/db/mysql ]; then
    mariadb-install-db --no-defaults $o --auth-root-authentication-method=normal --skip-test-db >/dev/null
    echo "DELETE FROM mysql.global_priv WHERE user = 'root' AND host <> 'localhost';
  FLUSH PRIVILEGES;
  ALTER USER root@localhost IDENTIFIED BY '$MARIADB_ROOT_PASSWORD';
  CREATE USER root@'%' IDENTIFIED BY '$MARIADB_ROOT_PASSWORD';
  GRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;" >/tmp/init.sql
    o="$o --init-file=/tmp/init.sql"
  fi
  exec mariadbd --no-defaults $o --innodb-max-dirty-pages-pct=0.001 --innodb-max-dirty-pages-pct-lwm=0.001
}

ready() {
  MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -uroot -h127.0.0.1 -e 'SELECT 1' >/dev/null
}

write() {
  export MYSQL_PWD=$MARIADB_ROOT_PASSWORD
  until mariadb -uroot -h127.0.0.1 -e 'CREATE DATABASE IF NOT EXISTS bank' 2>/dev/null; do sleep 0.2; done
  mariadb -uroot -h127.0.0.1 bank -e "CREATE TABLE IF NOT EXISTS accounts (id INT PRIMARY KEY, balance INT, pad TEXT, KEY (balance));
    INSERT IGNORE INTO accounts SELECT seq, 100, REPEAT('x', 500) FROM seq_1_to_10000"
  while :; do
    for i in 1 2 3 4 5 6 7 8 9 10; do
      echo "BEGIN; UPDATE accounts SET balance = balance - $i WHERE id = $((RANDOM % 10000 + 1)); UPDATE accounts SET balance = balance + $i WHERE id = $((RANDOM % 10000 + 1)); COMMIT;"
    done
    echo 'FLUSH TABLES accounts FOR EXPORT; UNLOCK TABLES;'; sleep 0.1
  done | mariadb -uroot -h127.0.0.1 bank
}

audit() {
  MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -uroot -h127.0.0.1 -Nse 'SELECT SUM(balance) FROM bank.accounts'
}

check() {
  out=$(MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb-check -uroot -h127.0.0.1 --extended bank)
  echo "$out"
  [ "$(echo "$out" | tr -s ' ')" = "bank.accounts OK" ]
}

damage() {
  dd if=/dev/urandom of=$DATA/db/bank/accounts.ibd bs=16384 seek=10 count=200 conv=notrunc
}
