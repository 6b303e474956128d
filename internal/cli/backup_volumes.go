package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
)

// addVolumeFlags adds the flags that choose how volumes are captured where no volume policy matches.
func addVolumeFlags(flags *pflag.FlagSet, spec *v1alpha1.BackupSpec) {
	inSection(flags, sectionVolumes, func(f *pflag.FlagSet) {
		addOptionalSwitch(f, &spec.SnapshotVolumes, "snapshot-volumes", "with =false, copy claims live even if their driver has snapshots")
		addOptionalSwitch(f, &spec.SnapshotMoveData, "snapshot-move-data", "with =false, leave the data in the storage system's snapshots, out of the repository")
		addOptionalSwitch(f, &spec.DefaultVolumesToFsBackup, "default-volumes-to-fs-backup", "copy every volume of every pod live, emptyDirs too, unless the pod opts out")
		f.Var(snapshotClasses(&spec.SnapshotClasses), "snapshot-class", "the VolumeSnapshotClass for a CSI driver; repeat it for more")
		f.Var(flagvalue.Duration(func(d time.Duration) { spec.CSISnapshotTimeout = &metav1.Duration{Duration: d} }),
			"csi-snapshot-timeout", "how long a driver may take to cut a snapshot; 10m if unset")
		f.Var(flagvalue.Duration(func(d time.Duration) { spec.MaxPause = &metav1.Duration{Duration: d} }),
			"max-pause", "how long a volume's writers may be paused, if nothing else gives it at one instant; 2s if unset, and 0 never pauses")
		f.Var(flagvalue.Word("KEY", &spec.VolumeGroupSnapshotLabelKey), "volume-group-label-key",
			"the label by which claims share a VolumeGroupSnapshot; "+csisnapshot.DefaultGroupLabel+" if unset")
	})
}

func addExcludePathFlag(flags *pflag.FlagSet, spec *v1alpha1.BackupSpec) {
	flags.Var(flagvalue.Func("GLOB", func(glob string) error {
		spec.ExcludedPaths = append(spec.ExcludedPaths, glob)
		return nil
	}), "exclude-path", "leave out these paths, from a volume's root, as in cache or '**/*.tmp'; repeat it for more")
	moveToSection(flags, sectionVolumes, "exclude-path")
}

func snapshotClasses(target *[]v1alpha1.SnapshotClass) pflag.Value {
	return flagvalue.Func("DRIVER=CLASS,...", func(text string) error {
		for pair := range strings.SplitSeq(strings.ToLower(text), ",") {
			driver, class, _ := strings.Cut(pair, "=")
			if driver, class = strings.TrimSpace(driver), strings.TrimSpace(class); driver == "" || class == "" {
				return fmt.Errorf("%q is not DRIVER=CLASS", pair)
			}
			*target = append(*target, v1alpha1.SnapshotClass{Driver: driver, Class: class})
		}
		return nil
	})
}
