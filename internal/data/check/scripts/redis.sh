# Checks the snapshot and the append-only files in $DB.
command -v redis-check-rdb >/dev/null && command -v redis-check-aof >/dev/null || cannot "the image has no redis-check-rdb or redis-check-aof"
[ ! -f "$DB/dump.rdb" ] || redis-check-rdb "$DB/dump.rdb"
for log in "$DB"/appendonlydir/*.manifest "$DB/appendonly.aof"; do
	# A crash may cut the last command short, and Redis then starts without it.
	[ ! -f "$log" ] || redis-check-aof "$log" >"$WORK/out" 2>&1 || grep -qE 'Reached EOF before reading EXEC|Expected to read [0-9]+ bytes' "$WORK/out" ||
		{ cat "$WORK/out" && exit 1; }
done
