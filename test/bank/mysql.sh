start() {
  o="--datadir=$DATA/db --innodb-redo-log-capacity=8M --innodb-buffer-pool-size=16M --innodb-log-buffer-size=2M --performance-schema=0 --skip-log-bin --mysqlx=0 --innodb-use-native-aio=0 --secure-file-priv=NULL ${LOG_DIR:+--innodb-log-group-home-dir=$LOG_DIR}"
  mkdir -p $DATA/db $LOG_DIR
  if [ ! -e $DATA/db/mysql.ibd ]; then
    echo "ALTER USER root@localhost IDENTIFIED BY '$MYSQL_ROOT_PASSWORD';
  CREATE USER root@'%' IDENTIFIED BY '$MYSQL_ROOT_PASSWORD';
  GRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;" >/tmp/init.sql
    mysqld --no-defaults $o --initialize-insecure --init-file=/tmp/init.sql --innodb-flush-method=nosync
    rm /tmp/init.sql
  fi
  exec mysqld --no-defaults $o --innodb-max-dirty-pages-pct=0 --innodb-max-dirty-pages-pct-lwm=0
}

ready() {
  MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysql -uroot -h127.0.0.1 -e 'SELECT 1' >/dev/null
}

write() {
  export MYSQL_PWD=$MYSQL_ROOT_PASSWORD
  until mysql -uroot -h127.0.0.1 -e 'CREATE DATABASE IF NOT EXISTS bank' 2>/dev/null; do sleep 0.2; done
  mysql -uroot -h127.0.0.1 bank -e "CREATE TABLE IF NOT EXISTS accounts (id INT PRIMARY KEY, balance INT, pad TEXT, KEY (balance)); SET cte_max_recursion_depth = 10000;
    INSERT IGNORE INTO accounts WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 10000) SELECT i, 100, REPEAT('x', 500) FROM s"
  while :; do
    for i in 1 2 3 4 5 6 7 8 9 10; do
      echo "BEGIN; UPDATE accounts SET balance = balance - $i WHERE id = $((RANDOM % 10000 + 1)); UPDATE accounts SET balance = balance + $i WHERE id = $((RANDOM % 10000 + 1)); COMMIT;"
    done
    echo 'FLUSH TABLES accounts FOR EXPORT; UNLOCK TABLES;'; sleep 0.1
  done | mysql -uroot -h127.0.0.1 bank
}

audit() {
  MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysql -uroot -h127.0.0.1 -Nse 'SELECT SUM(balance) FROM bank.accounts'
}

check() {
  out=$(MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysqlcheck -uroot -h127.0.0.1 bank)
  echo "$out"
  [ "$(echo "$out" | tr -s ' ')" = "bank.accounts OK" ]
}

damage() {
  dd if=/dev/urandom of=$DATA/db/bank/accounts.ibd bs=16384 seek=10 count=200 conv=notrunc
}
