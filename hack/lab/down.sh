# shellcheck shell=bash
# Stops what `up` started, and nothing else.

# lab_loops: loop devices backed by a file in LAB_DIR, by a file on such a device, or by such a device.
lab_loops() {
	local name num dev ino own=" " here
	here=$(stat -c %Hd:%Ld "$LAB_DIR")
	for _ in 1 2 3; do
		while read -r name num dev ino; do
			[[ $own != *" $num "* ]] || continue
			if [[ $own == *" $dev "* || $own == *" $dev/$ino "* ]] ||
				[[ $dev == "$here" && -n $(find "$LAB_DIR" -xdev -inum "$ino" -print -quit) ]]; then
				own+="$num $(stat -c %Hd:%Ld/%i "$name") "
				echo "$name"
			fi
		done < <(losetup -ln -O NAME,MAJ:MIN,BACK-MAJ:MIN,BACK-INO)
	done
}

cmd_down() {
	local f pid end=$((SECONDS + 60))
	[[ -f $LAB_DIR/settings ]] || return 0
	load_settings
	for f in "$LAB_DIR"/pid/*; do
		alive "$f" 2>/dev/null || continue
		read -r pid _ <"$f"
		kill -KILL -- "-$pid" || true # its own process group
		while alive "$f" && ((SECONDS < end)); do sleep 0.05; done
	done
	touch "$LAB_DIR"/{cgroups,netns}
	while read -r f; do # a cgroup can be removed only once its last pod has died
		while [[ -d $f ]] && ! find "$f" -depth -type d -delete 2>/dev/null; do
			((SECONDS < end)) || die "processes are left in $f"
			sleep 0.1
		done
	done <"$LAB_DIR/cgroups"
	if ((NODES)); then lab_loops | tac | xargs -r losetup -d 2>/dev/null || true; fi
	xargs -rn 1 ip netns delete <"$LAB_DIR/netns" || true
	findmnt -rn -o TARGET | awk -v d="$LAB_DIR/" 'index($0, d) == 1' | sort -r | xargs -r umount
	rm -rf --one-file-system "$LAB_DIR"
}
