package velero

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/capped"
)

func configMap(namespace, name string) []file {
	return stored("configmaps", object("v1", "ConfigMap", namespace, name, `},"data":{"colour":"blue"}`))
}

func TestTheBasicSample(t *testing.T) {
	t.Parallel()
	s := newSite(t, "basic")
	require.Equal(t, Copied, s.migrate()[0].Outcome)
	b := read(t, s.repo, "basic")

	require.Len(t, b.objects, 42)
	require.Equal(t, map[v1alpha1.Outcome]int{v1alpha1.OutcomeCaptured: 42}, b.Status.Objects)
	require.Equal(t, v1alpha1.PhaseCompleted, b.Status.Phase)
	require.Empty(t, b.report.Warnings)
	require.EqualValues(t, "76d800f8-dac9-4b96-9244-38aaec81d18a", b.UID)
	require.Equal(t, "2026-12-25 11:57:04 2026-12-25 11:57:05 2126-12-01 11:57:03", fmt.Sprintf("%.19s %.19s %.19s",
		b.Status.StartTimestamp.UTC(), b.Status.CompletionTimestamp.UTC(), b.Status.Expiration.UTC()))
	require.Equal(t, map[string]string{"velero.io/storage-location": "default"}, b.Labels)
	require.Equal(t, []string{"velero", "v1.34.3"}, []string{b.Status.ImportedFrom, b.Status.KubernetesVersion})
	require.Equal(t, []string{"shop", "shop-db"}, b.Spec.IncludedNamespaces)

	databases := b.resources["databases.shop.example.com"]
	require.Equal(t, []string{"Database", "database", "v1"}, append([]string{databases.Kind, databases.Singular}, databases.Versions...))
	require.True(t, databases.Namespaced)
	require.False(t, b.resources["persistentvolumes"].Namespaced)
	volume := b.volume(t, "shop-db/data-db-0")
	require.Equal(t, v1alpha1.ReasonNoData, volume.Reason)
	require.Contains(t, volume.Message, "Velero saved nothing of it: podvolume: opted out")
}

func TestAnyNameOrderAndVersion(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("n", 253)
	role := object("rbac.authorization.k8s.io/v1", "ClusterRole", "", `system:a b..\é"`, "")
	files := slices.Concat(
		configMap("cluster", long), configMap("namespaces", "a.json"), stored("clusterroles.rbac.authorization.k8s.io", role),
		stored("widgets.example.com", object("example.com/v2", "Widget", "shop", "w", "")),
		[]file{
			{name: "metadata/version", text: "1.1.0\n"}, {name: "resources/", kind: tar.TypeDir},
			{name: "resources/configmaps/namespaces/shop/nnnn-5f2c.json", text: object("v1", "ConfigMap", "shop", long, "")},
			{name: "./resources/secrets/namespaces/shop/s.json", text: strings.ReplaceAll(object("v1", "Secret", "shop", "s", ""), ",", ",\r\n ")},
			{name: "resources/widgets.example.com/v1/namespaces/shop/w.json", text: object("example.com/v1", "Widget", "shop", "w", "")},
			{name: "resources/widgets.example.com/v1/namespaces/shop/late.json", text: object("example.com/v1", "Widget", "shop", "late", "")},
		})
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	s := newSite(t, "")
	s.backup("b", "Completed", files...)
	s.migrate()

	b := read(t, s.repo, "b")
	for _, key := range []string{
		"v1 configmaps/cluster/" + long, "v1 configmaps/shop/" + long, "v1 configmaps/namespaces/a.json", "v1 secrets/shop/s",
		`v1 clusterroles.rbac.authorization.k8s.io/system:a b..\é"`, "v2 widgets.example.com/shop/w", "v1 widgets.example.com/shop/w",
	} {
		require.Contains(t, b.objects, key)
	}
	require.Equal(t, []string{"v2", "v1"}, b.resources["widgets.example.com"].Versions)
	require.Len(t, b.report.Objects, 1, "what a restore would overlook is reported")
	require.Equal(t, "widgets.example.com/shop/late", b.report.Objects[0].String())
	require.Equal(t, v1alpha1.PhasePartiallyFailed, b.Status.Phase)
}

func TestALargeArchiveIsStoredInRuns(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, ""), t.Context()
	var files []file
	for i := range 600 {
		files = append(files, configMap(fmt.Sprint("ns", i%7), fmt.Sprint("c", i))...)
		files = append(files, stored("secrets", object("v1", "Secret", fmt.Sprint("ns", i%3), fmt.Sprint("s", i), ""))...)
	}
	rand.New(rand.NewPCG(3, 4)).Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	writer, err := archive.NewWriter(ctx, s.repo)
	require.NoError(t, err)
	objects := newObjects(writer, newBudget())
	objects.runBytes = 10_000
	require.NoError(t, readTarball(bytes.NewReader(tarOf(t, files...)), func(e entry) error {
		_, err := takeEntry(ctx, objects, newVolumeFacts(objects.budget), e)
		require.Less(t, objects.bytes, objects.runBytes)
		return err
	}))
	var report v1alpha1.Report
	captured, err := objects.finish(ctx, &report)
	require.NoError(t, err)
	require.Equal(t, 1200, captured)

	record := repository.BackupRecord{Backup: (&description{folder: "b"}).backup()}
	record.Contents, err = writer.Save(ctx, repository.Source{Kind: repository.SourceBackup}, repository.Run{}, &report, nil)
	require.NoError(t, err)
	require.NoError(t, s.repo.PutBackup(ctx, record, nil))
	require.Len(t, read(t, s.repo, "b").objects, 1200)
}

func TestVelerosOwnMarksAreUndone(t *testing.T) {
	t.Parallel()
	const users = `"velero.io/csi-volumesnapshot-class":"fast"`
	s := newSite(t, "")
	s.backup("b", "Completed", slices.Concat(
		stored("persistentvolumeclaims", object("v1", "PersistentVolumeClaim", "shop", "c",
			`,"annotations":{"backup.velero.io/must-include-additional-items":"true",`+users+`,"velero.io/data-upload-name":"velero/u","velero.io/volume-snapshot-name":"velero-c"},`+
				`"labels":{"velero.io/backup-name":"b","velero.io/volume-group":"g","velero.io/volume-snapshot-name":"velero-c"}},`+
				`"spec":{"selector":{"matchLabels":{"velero.io/dynamic-pv-restore":"x"}},"volumeName":"pv"}`)),
		stored("pods", object("v1", "Pod", "shop", "p",
			`,"annotations":{"backup.velero.io/backup-volumes":"v"},"labels":{"velero.io/backup-name":"older"}},"spec":{"initContainers":[`+
				`{"name":"setup"},{"name":"restore-wait","volumeMounts":[{"mountPath":"/restores/v"}]}]}`)),
		stored("pods", object("v1", "Pod", "shop", "own", `},"spec":{"initContainers":[{"name":"restore-wait"}]}`)),
		stored("datauploads.velero.io", object("velero.io/v2alpha1", "DataUpload", "velero", "u", "")),
		stored("volumesnapshots.snapshot.storage.k8s.io", object("snapshot.storage.k8s.io/v1", "VolumeSnapshot", "shop", "velero-c", `,"labels":{"velero.io/backup-name":"b"}}`)),
		stored("volumesnapshots.snapshot.storage.k8s.io", object("snapshot.storage.k8s.io/v1", "VolumeSnapshot", "shop", "users", "")),
	)...)
	s.migrate()

	b := read(t, s.repo, "b")
	require.Len(t, b.objects, 4)
	require.Contains(t, b.objects, "v1 volumesnapshots.snapshot.storage.k8s.io/shop/users")
	require.JSONEq(t, object("v1", "PersistentVolumeClaim", "shop", "c", `,"annotations":{`+users+`},"labels":{"velero.io/volume-group":"g"}},"spec":{"volumeName":"pv"}`),
		b.objects["v1 persistentvolumeclaims/shop/c"].JSON)
	require.JSONEq(t, object("v1", "Pod", "shop", "p",
		`,"annotations":{"backup.velero.io/backup-volumes":"v"},"labels":{"velero.io/backup-name":"older"}},"spec":{"initContainers":[{"name":"setup"}]}`),
		b.objects["v1 pods/shop/p"].JSON)
	require.Len(t, b.objects["v1 pods/shop/own"].Get("spec.initContainers").Array(), 1)
}

func TestAFlippedBitThatStillParsesIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	s.backup("b", "Completed", configMap("shop", "c")...)
	packed := gzipped(t, gzip.NoCompression, tarOf(t, configMap("shop", "c")...))
	packed[bytes.Index(packed, []byte("blue"))] ^= 1
	s.write(s.path("b", archiveFile), packed)

	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	require.NoError(t, readEntries(tar.NewReader(unpacked), func(entry) error { return nil }), "only the checksum can tell")
	s.refuses("b", "b.tar.gz: it is damaged or not as Velero writes it: gzip: invalid checksum")
}

func TestNoDamageToASampleGoesUnnoticed(t *testing.T) {
	t.Parallel()
	packed, err := os.ReadFile(filepath.Join("testdata", "volumes", "backups", "volumes", "volumes.tar.gz"))
	require.NoError(t, err)
	contents := func(packed []byte) (all []string, err error) {
		err = gunzip(bytes.NewReader(packed), func(in io.Reader) error {
			return readTarball(in, func(e entry) error { all = append(all, e.JSON); return nil })
		})
		return all, err
	}
	want, err := contents(packed)
	require.NoError(t, err)
	require.Len(t, want, 60)
	random := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		flipped, at := bytes.Clone(packed), random.IntN(len(packed))
		flipped[at] ^= 1 << random.IntN(8)
		if got, err := contents(flipped); err == nil {
			require.Equal(t, want, got, "byte %d", at)
		}
		_, err := contents(packed[:at])
		require.ErrorIs(t, err, ErrInvalid, "cut at %d", at)
	}
}

func TestTheArchiveIsCheckedAgainstTheResourceList(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	for name, phase := range map[string]string{"completed": "Completed", "partial": "PartiallyFailed"} {
		s.backup(name, phase, slices.Concat(configMap("shop", "c"), configMap("shop", "extra"))...)
		s.side(name, resourceListFile, `{"v1/ConfigMap":["shop/c"],"networking.k8s.io/v1/Ingress":["shop/gone"]}`)
	}
	s.refuses("completed", "it lacks what Velero's list has: ingresses.networking.k8s.io/shop/gone")

	s.side("partial", resultsFile, `{"errors":{"namespaces":{"shop":["a hook failed"]}},"warnings":{}}`)
	require.NoError(t, os.Remove(s.path("completed", resourceListFile)))
	s.migrate()
	b := read(t, s.repo, "partial")
	require.Equal(t, v1alpha1.PhasePartiallyFailed, b.Status.Phase)
	require.Equal(t, "ingresses.networking.k8s.io/shop/gone", b.report.Objects[0].String())
	require.Equal(t, []string{"the archive has objects that Velero's list lacks: configmaps/shop/extra", "Velero's error: a hook failed"}, b.report.Warnings)
	require.Contains(t, read(t, s.repo, "completed").report.Warnings[0], "no resource list")
}

func TestHostileArchivesAreRefused(t *testing.T) {
	t.Parallel()
	if !capped.Enter(t) {
		return
	}
	const at = "resources/configmaps/namespaces/shop/c.json"
	good := object("v1", "ConfigMap", "shop", "c", "")
	s := newSite(t, "")
	for _, c := range []struct {
		file
		want string
	}{
		{file{name: "resources/../../etc/cron.d/x", text: good}, "leads out of the archive"},
		{file{name: "/etc/passwd", text: good}, "leads out of the archive"},
		{file{name: at, kind: tar.TypeSymlink}, "a link or a special file"},
		{file{name: "resources/Config%2FMaps/cluster/c.json", text: good}, "names no resource"},
		{file{name: at, text: strings.Repeat(" ", maxObjectBytes+1)}, "larger than the limit of 16 MiB"},
		{file{name: at, text: `{"a":` + strings.Repeat("[", 100_000)}, "nested deeper than the limit of 512"},
		{file{name: at, text: good[1:]}, "not a JSON object"},
		{file{name: at, text: object("v1", "ConfigMap", "shop", "../../nodes/x", "")}, "no object can have its name"},
		{file{name: at, text: object("v1", "ConfigMap", "..", "c", "")}, "no object can have its name"},
		{file{name: at, text: object("v1", "ConfigMap", "kube-system", "c", "")}, "does not agree with its namespace"},
		{file{name: at, text: object("v1.x", "ConfigMap", "shop", "c", "")}, "are not those of configmaps"},
		{file{name: at, text: object("apps/v1", "ConfigMap", "shop", "c", "")}, "are not those of configmaps"},
		{file{name: at, text: object("v1", "Secret", "shop", "c", "")}, "not that of the other configmaps"},
	} {
		s.backup("b", "Completed", append(configMap("shop", "first"), c.file)...)
		s.refuses("b", c.want)
	}

	s.write(s.path("b", archiveFile), gzipped(t, gzip.BestSpeed, make([]byte, 2*maxObjectBytes)))
	s.refuses("b", "goes on after its last entry")
	s.write(s.path("b", archiveFile), []byte("PK"))
	s.refuses("b", "not a gzip file")
	require.NoError(t, os.Remove(s.path("b", archiveFile)))
	s.refuses("b", "b.tar.gz is missing")

	s.backup("b", "Completed", configMap("shop", "c")...)
	for text, want := range map[string]string{
		"[" + strings.Repeat("{},", maxRecords) + "{}]": "limit of 200000 records",
		strings.Repeat("[", 1000):                       "nested deeper",
		`{"a":1}`:                                       "b-volumeinfo.json.gz: it is damaged",
	} {
		s.side("b", volumeInfoFile, text)
		s.refuses("b", want)
	}
	var huge []volumeInfo
	require.ErrorContains(t, decodeJSON(endless(' '), 4<<20, &huge), "more than the limit of 4 MiB")
}

func TestWhatIsRetainedIsCharged(t *testing.T) {
	t.Parallel()
	if !capped.Enter(t) {
		return
	}
	// many repeats a pattern, in which # stands for a count.
	many := func(pattern string) string {
		items := make([]string, 10_000)
		for i := range items {
			items[i] = strings.ReplaceAll(pattern, "#", fmt.Sprint(i))
		}
		return strings.Join(items, ",")
	}
	pod := func(rest string) []file { return stored("pods", object("v1", "Pod", "shop", "p", rest)) }
	crd := func(names string) []file {
		return stored("customresourcedefinitions.apiextensions.k8s.io", object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "c", `},"spec":{"names":{`+names+`}}`))
	}
	take := func(files []file, list ...string) error {
		budget := &budget{1 << 20}
		objects, facts := newObjects(nil, budget), newVolumeFacts(budget)
		err := readTarball(bytes.NewReader(tarOf(t, files...)), func(e entry) error {
			_, err := takeEntry(t.Context(), objects, facts, e)
			return err
		})
		if err == nil {
			require.LessOrEqual(t, len(facts.optedIn), 1)
			_, _, err = objects.compare(map[string][]string{"v1/Secret": list})
		}
		return err
	}
	require.NoError(t, take(slices.Concat(crd(`"shortNames":[`+many(`"a"`)+`]`), pod(`,"annotations":{"backup.velero.io/backup-volumes":"`+many("a")+`",`+
		many(`"snapshot.velero.io/a":""`)+`}},"spec":{"volumes":[{"name":"a","ephemeral":{}}]}`))), "a repeat is kept once")

	var kinds, claims []file
	for i := range 500 {
		claims = append(claims, claimFiles(fmt.Sprint("c", i), "")[0])
		kinds = append(kinds, stored(fmt.Sprint("k", i), object("v1", "K", "", "k", ""))[0])
	}
	for name, err := range map[string]error{
		"kinds": take(kinds), "claims": take(claims),
		"volumes":     take(pod(`},"spec":{"volumes":[` + many(`{"name":"v#","ephemeral":{}}`) + `]}`)),
		"restic":      take(pod(`,"annotations":{` + many(`"snapshot.velero.io/v#":""`) + `}}`)),
		"owners":      take(pod(`,"ownerReferences":[` + many("0") + `]}`)),
		"short names": take(crd(`"shortNames":[` + many(`"s#"`) + `]`)),
		"categories":  take(crd(`"categories":[` + many(`"c#"`) + `]`)),
		"missing":     take(nil, strings.Split(many("s#"), ",")[:1000]...),
	} {
		require.ErrorIs(t, err, ErrInvalid, name)
		require.ErrorContains(t, err, "MiB of memory", name)
	}
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

// FuzzReader takes an unpacked archive and a side file through all that an import does with them.
func FuzzReader(f *testing.F) {
	claim := stored("persistentvolumeclaims", object("v1", "PersistentVolumeClaim", "a", "c",
		`,"annotations":{"velero.io/volume-snapshot-name":"s"},"labels":{"velero.io/volume-snapshot-name":"s"}},"spec":{"volumeName":"v"}`))
	pod := stored("pods", object("v1", "Pod", "a", "p",
		`},"spec":{"initContainers":[{"name":"restore-wait","volumeMounts":[{"mountPath":"/restores/v"}]}],"volumes":[{"name":"v","persistentVolumeClaim":{"claimName":"c"}}]}`))
	f.Add(tarOf(f, claim[0], pod[1]), []byte(`[{"spec":{"pod":{"namespace":"a","name":"p"},"volume":"v"},"status":{"phase":"Completed","snapshotID":"1"}}]`))
	f.Add(tarOf(f, configMap("a", "b")...), []byte(`{"v1/ConfigMap":["a/b","c"],"":[""]}`))
	f.Add(tarOf(f, file{name: "../x", kind: tar.TypeLink}), []byte(`[{"pvcName":"c","pvcNamespace":"a","backupMethod":"CSISnapshot"}]`))
	f.Fuzz(func(t *testing.T, unpacked, sideFile []byte) {
		budget := newBudget()
		objects, facts := newObjects(nil, budget), newVolumeFacts(budget)
		err := readTarball(bytes.NewReader(unpacked), func(e entry) error {
			require.True(t, kube.ValidName(e.Name))
			require.NotContains(t, e.resource.String()+e.version+e.Namespace, "/")
			if undone, err := stripVeleroMarks(e); err == nil {
				require.Equal(t, objectKey{e.Namespace, e.Name}, objectKey{undone.Namespace, undone.Name})
			}
			_, err := takeEntry(t.Context(), objects, facts, e)
			return err
		})
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
		}
		side, d := &sideFiles{}, &description{}
		for _, err := range []error{
			decodeJSON(bytes.NewReader(sideFile), maxSideFileBytes, &side.resourceList), decodeJSON(bytes.NewReader(sideFile), maxSideFileBytes, &side.volumes),
			decodeJSON(bytes.NewReader(sideFile), maxSideFileBytes, &side.podVolumes), decodeJSON(bytes.NewReader(sideFile), maxSideFileBytes, &side.cloud),
			decodeJSON(bytes.NewReader(sideFile), maxObjectBytes, d),
		} {
			if err != nil {
				require.ErrorIs(t, err, ErrInvalid)
			}
		}
		require.NotEmpty(t, d.backup().UID)
		missing, _, err := objects.compare(side.resourceList)
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
		}
		for _, volume := range findVolumes(d, side, facts, missing) {
			require.Equal(t, volume.Outcome == v1alpha1.OutcomeCaptured, volume.Snapshot != "" || volume.Kept != nil, "%+v", volume)
		}
	})
}
