# Checks the SQLite database $DB.
if command -v sqlite3 >/dev/null; then
	result=$(sqlite3 "$DB" 'PRAGMA integrity_check')
elif python3 -c 'import sqlite3' 2>/dev/null; then
	result=$(python3 -c 'import sqlite3, sys; print(sqlite3.connect(sys.argv[1]).execute("PRAGMA integrity_check").fetchone()[0])' "$DB")
else
	cannot "the image has no sqlite3 or python3"
fi
echo "$result"
[ "$result" = ok ]
