# Recovers the MongoDB in $DB as after a crash, and validates every collection.
command -v mongod >/dev/null || cannot "the image has no mongod"
shell=$(command -v mongosh || command -v mongo) || cannot "the image has no mongosh or mongo"
set --
[ ! -d "$DB/admin" ] || set -- --directoryperdb
[ ! -d "$DB/index" ] && [ ! -d "$DB/admin/index" ] || set -- "$@" --wiredTigerDirectoryForIndexes
mongod --dbpath "$DB" --bind_ip "$WORK/db.sock" --nounixsocket --wiredTigerCacheSizeGB 0.25 "$@" >"$WORK/log" 2>&1 &
pid=$!
trap 'kill -9 $pid 2>/dev/null || :; grep -E "\"s\":\"[EF]\"" "$WORK/log" | head -n 1' EXIT
until grep -qi 'waiting for connections' "$WORK/log"; do
	kill -0 $pid
	sleep 0.2
done
"$shell" --quiet "mongodb://$(echo "$WORK/db.sock" | sed 's,/,%2F,g')/admin" --eval 'db.adminCommand({listDatabases: 1}).databases.forEach(function (d) {
	var each = db.getSiblingDB(d.name);
	each.getCollectionInfos({type: "collection"}).forEach(function (c) {
		var result = each.runCommand({validate: c.name, full: true});
		if (!result.ok || !result.valid) { print(d.name + "." + c.name, JSON.stringify(result.errors || result.errmsg)); quit(1); }
	});
})'
