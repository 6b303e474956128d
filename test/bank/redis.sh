start() {
  mkdir -p $DATA/db
  exec redis-server --dir $DATA/db --requirepass "$REDIS_PASSWORD" --appendonly yes --appendfsync everysec --save '1 1' --loglevel warning
}

ready() {
  [ "$(REDISCLI_AUTH=$REDIS_PASSWORD redis-cli ping)" = PONG ]
}

write() {
  export REDISCLI_AUTH=$REDIS_PASSWORD
  until [ "$(redis-cli ping 2>/dev/null)" = PONG ]; do sleep 0.2; done
  redis-cli eval "for i = 1, 10000 do redis.call('hsetnx', 'accounts', i, 100) end" 0 >/dev/null
  while :; do
    for i in 1 2 3 4 5 6 7 8 9 10; do
      printf '%s\n' MULTI "HINCRBY accounts $((RANDOM % 10000 + 1)) -$i" "HINCRBY accounts $((RANDOM % 10000 + 1)) $i" EXEC
    done
    echo BGREWRITEAOF; sleep 0.1
  done | redis-cli >/dev/null
}

audit() {
  REDISCLI_AUTH=$REDIS_PASSWORD redis-cli eval "local s = 0 for _, v in ipairs(redis.call('hvals', 'accounts')) do s = s + v end return s" 0
}

check() {
  redis-check-aof "$DATA/db/appendonlydir/appendonly.aof.manifest"
}

damage() {
  dd if=/dev/urandom of=$(ls $DATA/db/appendonlydir/*.base.rdb | head -1) bs=100 seek=20 count=5 conv=notrunc
}
