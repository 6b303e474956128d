package snapshots

import (
	"fmt"
	"testing"

	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	classKey   = "velero.io/csi-volumesnapshot-class"
	groupLabel = "velero.io/volume-group=db"
)

// driver has several snapshot classes, each named by class.
type driver struct{ *localvolumetest.Driver }

func (d driver) class(name string) string { return name + "." + d.Name }

func (d driver) addClass(t *testing.T, c *testenv.Cluster, name, metadata, rest string) {
	t.Helper()
	apply(t, c, fmt.Sprintf("{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, driver: %s, metadata: {name: %s, %s}, %s}",
		d.Name, d.class(name), metadata, rest))
}

// drivers are a, whose class "labelled" has Velero's label, and b, whose class "usual" is the default.
type drivers struct{ a, b driver }

func installDrivers(t *testing.T, c *testenv.Cluster) drivers {
	t.Helper()
	const (
		isDefault = `annotations: {snapshot.storage.kubernetes.io/is-default-class: "true"}`
		deletes   = "deletionPolicy: Delete"
	)
	a, b := driver{localvolumetest.Install(t, c)}, driver{localvolumetest.Install(t, c)}
	a.addClass(t, c, "labelled", `labels: {`+classKey+`: "true"}`, deletes)
	a.addClass(t, c, "usual", isDefault, deletes)
	a.addClass(t, c, "retain", "", "deletionPolicy: Retain")
	a.addClass(t, c, "broken", "", deletes+", parameters: {nonsense: much}")
	b.addClass(t, c, "a-refusal", `labels: {`+classKey+`: "false"}`, deletes)
	b.addClass(t, c, "usual", isDefault, deletes)
	return drivers{a, b}
}

func TestWithDrivers(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	d := installDrivers(t, c)
	t.Run("case", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, drivers){
			"V7 classes":             chooseClasses,
			"V8 copies":              copySnapshots,
			"changed blocks":         readChangedBlocks,
			"changed blocks, group":  readChangedBlocksOfAGroup,
			"no room to share":       copyWithoutRoomToShare,
			"V10 one fails":          failOneSnapshot,
			"kept":                   keepSnapshots,
			"kept, contents lost":    loseContents,
			"kept, no record":        keepWithoutRecord,
			"kept, deleted alive":    discardWhileAlive,
			"kept, spare volume":     restoreBesideASpareVolume,
			"killed, then run again": killAndRunAgain,
			"spare volumes":          copyBesideSpareVolumes,
			"during a restore":       backUpDuringARestore,
			"round trip":             tryEachClass,
			"a tenant's Secret":      copyWithTheTenantsSecret,
			"baseline":               moveAtBaseline,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, d)
			})
		}
	})
	// What the API no longer shows must be gone from the disks too.
	for _, node := range c.Nodes(t) {
		for _, one := range []driver{d.a, d.b} {
			// Bases go with their volumes, and those with their namespaces.
			testenv.Eventually(t, func() error {
				return testenv.Matches(`^\s*$`, c.OnNode(t, node, "find", one.DataDirectory, "-type", "f", "!", "-path", "*/volumes/*", "-size", "+1024k"))
			})
		}
	}
}
