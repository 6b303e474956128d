# shellcheck shell=sh
# Each database's script defines connect, is_replica, dump and load. They run in the database's container.
# Secrets pass only through variables, pipes and the shell's own printf, and so are on no command line.

fail() {
	echo "$*" >&2
	exit 1
}

# setting NAME... prints the first that has a value. NAME_FILE names a file that holds it.
setting() {
	for name; do
		eval "file=\${${name}_FILE:-} value=\${$name:-}"
		if [ -n "$file" ]; then value=$(cat "$file") || exit; fi
		if [ -n "$value" ]; then
			printf %s "$value"
			return
		fi
	done
}

# port VALUE... prints the first number. Service links put URLs in variables such as REDIS_PORT.
port() {
	for value; do
		case $value in '' | *[!0-9]*) ;; *)
			echo "$value"
			return
			;;
		esac
	done
}

# On an empty volume, the official and Bitnami images first run a temporary server.
refuse_first_start() {
	for process in /proc/[0-9]*; do
		case $(tr '\0' '\n' 2>/dev/null <"$process/cmdline" | head -n 2 | tr '\n' ' ') in
		*sh\ *docker-entrypoint.sh\  | *sh\ /opt/bitnami/scripts/*/setup.sh\ ) fail "its image is still setting the database up" ;;
		esac
	done
}

ready() {
	refuse_first_start
	connect
	refuse_first_start
	if is_replica; then exit 75; fi
}
