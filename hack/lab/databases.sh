# shellcheck shell=bash
# Images of real database servers. They wait in $LAB_TOOLS/images until a test loads one, so `up` pays nothing for them.
# Each image_NAME function fills $ROOT, and may keep downloads in $WORK.

DATABASES=(postgres mariadb mysql mongo redis sqlite)
MYSQL_VERSION=8.4.2 REDIS_VERSION=8.8.0 MONGODB_VERSION=8.0.23 MONGO_TOOLS_VERSION=100.13.0
MONGO_SHELL_VERSION=4.2.15 # conda-forge has no mongosh, and its current servers come without the older shell

# add_programs FROM TO FILE...: copy programs or modules from below FROM to below TO in the image, with
# their libraries. Those from outside FROM keep their paths.
add_programs() {
	local file library
	for file in "${@:3}"; do
		if ldd "$1/$file" 2>&1 | grep 'not found'; then die "$file lacks a library"; fi
		install -D "$1/$file" "$ROOT$2/$file"
		strip "$ROOT$2/$file" 2>/dev/null || true # only saves space, and refuses some Go programs
		libraries "$1/$file" | xargs -r realpath -s | while read -r library; do
			[[ -e $ROOT${library/#"$1"/$2} ]] || install -D "$library" "$ROOT${library/#"$1"/$2}"
		done
	done
}

# add_files FROM TO PATH...: copy data files, scripts and directories.
add_files() { tar -C "$1" -ch "${@:3}" | tar -C "$ROOT$2" -x; }

add_user() { # NAME, as in the official image
	echo "$1:x:999:999::/tmp:/bin/sh" >>"$ROOT/etc/passwd"
	printf '%s\n' root:x:0: "$1:x:999:" >"$ROOT/etc/group"
}

# from_conda DIRECTORY PACKAGE...: conda writes the directory into its programs, so the image links it to /usr/local.
from_conda() {
	have micromamba || die "micromamba is not installed"
	conda_install "$@"
	mkdir -p "$ROOT${1%/*}" && ln -s /usr/local "$ROOT$1"
}

# from_debian PACKAGE...: unpack packages, and the libraries that this machine lacks, in $WORK/debian.
# Installing them would start a server.
from_debian() {
	local deb missing
	have apt-get || die "apt-get is not installed"
	say "unpacking $*"
	apt-cache show "$1" 2>/dev/null | grep '^Filename:' >/dev/null || apt-get update -qq
	mapfile -t missing < <(apt-get install -s --no-install-recommends "$@" | awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /-perl$/ {print $2}')
	(cd "$WORK" && apt-get download -qq "$@" "${missing[@]}")
	for deb in "$WORK"/*.deb; do dpkg-deb -x "$deb" "$WORK/debian"; done
	LD_LIBRARY_PATH=$WORK/debian/usr/lib/$(uname -m)-linux-gnu:$WORK/debian/lib/$(uname -m)-linux-gnu
	export LD_LIBRARY_PATH
}

image_postgres() {
	local dir=$LAB_TOOLS/postgresql-$POSTGRESQL_VERSION
	from_conda "$dir" "postgresql=$POSTGRESQL_VERSION"
	add_programs "$dir" /usr/local bin/{postgres,initdb,psql,createdb,dropdb,pgbench} \
		bin/pg_{ctl,isready,dump,dumpall,restore,amcheck,checksums,controldata} lib/{plpgsql,dict_snowball,amcheck}.so
	(cd "$dir" && add_files . /usr/local share/{*.sql,*.sample,*.txt,postgres.bki,timezonesets,tsearch_data,zoneinfo/UTC} \
		share/extension/{plpgsql,amcheck}*)
	add_user postgres
}

image_mariadb() {
	from_debian mariadb-{server,client}{,-core}
	add_programs "$WORK/debian" '' usr/sbin/mariadbd usr/bin/{mariadb,mariadb-{dump,check,admin},my_print_defaults,resolveip}
	(cd "$WORK/debian" && add_files . '' usr/bin/mariadb-install-db usr/share/m[ay][rs]*/{english,charsets,*.sql})
	install -dm 1777 "$ROOT/run/mysqld"
	add_user mysql
}

image_mysql() {
	from_conda "$WORK/conda" mysql-{server,client}="$MYSQL_VERSION"
	add_programs "$WORK/conda" /usr/local bin/mysql{d,,dump,check,admin} lib/plugin/component_reference_cache.so
	add_files "$WORK/conda" /usr/local share/mysql/{english,charsets}
	add_user mysql
}

image_mongo() {
	from_conda "$WORK/conda" "mongodb=$MONGODB_VERSION" "mongo-tools=$MONGO_TOOLS_VERSION"
	add_programs "$WORK/conda" /usr/local bin/mongo{d,dump,restore}
	conda_install "$WORK/shell" "mongodb=$MONGO_SHELL_VERSION"
	add_programs "$WORK/shell" /opt/mongo-shell bin/mongo # apart, as its libraries are older
	ln -s /opt/mongo-shell/bin/mongo "$ROOT/usr/local/bin"
	add_user mongodb
}

image_redis() {
	from_conda "$WORK/conda" "redis-server=$REDIS_VERSION"
	add_programs "$WORK/conda" /usr/local bin/redis-{server,cli}
	ln -s redis-server "$ROOT/usr/local/bin/redis-check-aof"
	ln -s redis-server "$ROOT/usr/local/bin/redis-check-rdb"
	add_user redis
}

image_sqlite() {
	from_debian sqlite3
	add_programs "$WORK/debian" '' usr/bin/sqlite3
	add_user sqlite
}

build_database() { # NAME RECIPE
	local archive=$LAB_TOOLS/images/$1.tar
	WORK=$(mktemp -d "$LAB_TOOLS/build.XXXXXX") ROOT=$WORK/root
	trap 'rm -rf "$WORK"' EXIT
	umask 022
	busybox_root "$ROOT"
	"image_$1"
	write_archive "$WORK" "$1:lab" '{"Cmd": ["sh"]}' "$WORK/image.tar"
	mv "$WORK/image.tar" "$archive"
	echo "$2" >"$archive.recipe"
}

# An image is made again when its recipe changes. One that cannot be made is left out.
install_databases() {
	local name archive recipe
	[[ -z $(nodes_impossible) || -n ${LAB_KIND_CLUSTER:-} ]] || return 0
	recipe=$(cat "$HERE"/{databases,images}.sh - <<<"$POSTGRESQL_VERSION" | cksum)
	mkdir -p "$LAB_TOOLS/images"
	for name in "${DATABASES[@]}"; do
		archive=$LAB_TOOLS/images/$name.tar
		[[ ! -f $archive || $(cat "$archive.recipe" 2>/dev/null) != "$recipe" ]] || continue
		say "packing $name:lab"
		build_database "$name" "$recipe" & # before ||, the function would carry on after an error
		wait $! && continue
		rm -f "$archive"
		[[ ${CI:-} != true ]] || die "$name cannot be left out when CI=true: its image could not be made"
		say "no image of $name could be made"
	done
}
