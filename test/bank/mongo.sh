start() {
  mkdir -p $DATA/db $LOG_DIR
  [ -z "$LOG_DIR" ] || [ -e $DATA/db/journal ] || ln -s "$LOG_DIR" $DATA/db/journal
  # Transactions need a replica set, and with passwords that needs a key file.
  (umask 077; head -c 48 /dev/urandom | base64 >/tmp/key)
  if [ ! -e $DATA/db/WiredTiger ]; then (
    until mongo --quiet --eval 1 >/dev/null 2>&1; do sleep 0.5; done
    mongo --quiet admin --eval "rs.initiate({_id: 'rs', members: [{_id: 0, host: 'localhost:27017'}]}); while (!db.isMaster().ismaster) sleep(100);
      db.createUser({user: '$MONGO_INITDB_ROOT_USERNAME', pwd: '$MONGO_INITDB_ROOT_PASSWORD', roles: ['root']})"
  ) & fi
  exec mongod --dbpath $DATA/db --replSet rs --keyFile /tmp/key --bind_ip_all --quiet --oplogSize 16 --syncdelay 1 --wiredTigerCacheSizeGB 0.25 \
    --wiredTigerEngineConfigString 'log=(file_max=2MB,prealloc=false)' --setParameter diagnosticDataCollectionEnabled=false --setParameter minSnapshotHistoryWindowInSeconds=1
}

ready() {
  mongo --quiet -u "$MONGO_INITDB_ROOT_USERNAME" -p "$MONGO_INITDB_ROOT_PASSWORD" admin --eval 'quit(db.isMaster().ismaster ? 0 : 1)'
}

write() {
  m() { mongo --quiet -u "$MONGO_INITDB_ROOT_USERNAME" -p "$MONGO_INITDB_ROOT_PASSWORD" admin --eval "$1"; }
  until m 'quit(db.isMaster().ismaster ? 0 : 1)' >/dev/null 2>&1; do sleep 1; done
  m 'var s = db.getMongo().startSession(), c = s.getDatabase("bank").accounts, all = [];
  if (!c.findOne()) {
    c.createIndex({balance: 1});
    for (var i = 0; i < 10000; i++) all.push({_id: i, balance: 100, pad: "x".repeat(500)});
    s.startTransaction(); c.insertMany(all); s.commitTransaction();
  }
  for (var n = 1; ; n++) {
    s.startTransaction();
    [-7, 7].forEach(d => c.updateOne({_id: Math.floor(Math.random() * 10000)}, {$inc: {balance: d}}));
    s.commitTransaction();
    if (n % 10 == 0) db.adminCommand({fsync: 1});
    sleep(30);
  }'
}

audit() {
  mongo --quiet -u "$MONGO_INITDB_ROOT_USERNAME" -p "$MONGO_INITDB_ROOT_PASSWORD" admin --eval \
    'print(db.getSiblingDB("bank").accounts.aggregate([{$group: {_id: 0, sum: {$sum: "$balance"}}}], {readConcern: {level: "snapshot"}}).next().sum)'
}

check() {
  mongo --quiet -u "$MONGO_INITDB_ROOT_USERNAME" -p "$MONGO_INITDB_ROOT_PASSWORD" admin --eval \
    'quit(db.getSiblingDB("bank").runCommand({validate: "accounts", full: true}).valid ? 0 : 1)'
}

damage() {
  for f in $(ls -S $DATA/db/collection-*.wt | head -2); do dd if=/dev/urandom of=$f bs=4096 seek=2 count=$(($(stat -c %s $f) / 8192)) conv=notrunc; done
}
