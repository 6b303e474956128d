package cli

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func schedules(s *site) {
	t := s.t
	require.Contains(t, s.ok("schedule create nightly --schedule @yearly --time-zone Asia/Tokyo --labels tier=gold --keep-last 5 --include-namespaces", s.shop), "is due at")
	require.Contains(t, s.exits(0, "create schedule other --schedule @yearly --paused").Stderr, "never expire")
	s.refuses("exists", "schedule create other --schedule @daily")
	s.eventually(`nightly +Enabled +@yearly Asia/Tokyo +last=5 +false .* gold +tier=gold\n$`, "get schedules -l tier=gold -L tier --show-labels")

	spec := func(name string) v1alpha1.ScheduleSpec { return get[v1alpha1.Schedule](s, "schedule get "+name).Spec }
	require.Equal(t, "Paused schedule nightly.\n", s.ok("schedule pause -l tier=gold"))
	require.True(t, spec("nightly").Paused)
	s.ok("schedule unpause --all --skip-immediately")
	require.Equal(t, v1alpha1.ScheduleSpec{Schedule: "@yearly", SkipImmediately: new(true)}, spec("other"))

	s.ok("backup create a --from-schedule nightly --wait")
	s.setPrice("2")
	require.Regexp(t, `^Backup nightly-\d{14}: Completed`, s.ok("backup create --from-schedule nightly --wait"))
	s.direct("main", key).ok("backup create z --from-schedule nightly --labels by=hand")
	s.eventually(`\nz +Completed`, "backup get -l tier=gold,by=hand,velero.io/schedule-name=nightly")
	require.Equal(t, []string{s.shop}, get[v1alpha1.Backup](s, "backup get a").Spec.IncludedNamespaces)
	require.Regexp(t, `(?s)Keeps: +last=5\nBackups: +3\n`, s.ok("schedule describe -l tier=gold"))

	s.ok("restore create latest --from-schedule nightly --wait")
	require.Equal(t, "z", get[v1alpha1.Restore](s, "restore get latest").Status.BackupName)

	s.ok("backup hold a")
	require.Contains(t, s.ok("schedule retention nightly"), "3 backups to keep, 0 to delete.")
	require.Regexp(t, `\nz .* keep +newest Completed, last\nnightly-\d+ .* delete +no rule keeps it\na .* keep +held\n`, s.ok("schedule retention nightly --keep-last 1"))
	require.Len(t, s.names("backup get"), 3, "a preview deletes nothing")
	s.refuses("Europe/Berlin", "schedule set nightly --time-zone Mars")
	s.ok("schedule set nightly --keep-last 1")
	s.eventually(`^NAME.*\nz .*\na .*\n$`, "backup get")

	require.Equal(t, "Deleted schedule nightly.\n", s.ok("schedule delete -l tier=gold --confirm"))
	require.Equal(t, "Deleted schedule other.\n", s.ok("delete schedule --all --confirm"))
	require.Equal(t, []string{"z", "a"}, s.names("backup get"))
}

func locations(s *site) {
	t := s.t
	asVelero := "backup-location create --provider aws --bucket " + s.bucket.Name + " --config region=us-east-1,s3ForcePathStyle=true,s3Url=" + s.bucket.Endpoint
	said := s.exits(0, asVelero+" second --prefix second --default --labels site=b --wait")
	require.Contains(t, said.Stdout, "Available")
	require.NotContains(t, said.Stderr+said.Stdout+s.ok("backup-location get -o yaml"), key)
	require.Equal(t, []string{"second"}, s.names("backup-location get --default"))
	require.Regexp(t, `\nsecond +aws +`+s.bucket.Name+`/second +Available .* ReadWrite +true .* b +site=b\n$`, s.ok("get backup-locations -l site=b -L site --show-labels"))
	require.False(t, s.location("default").Default)
	s.refuses("exists", asVelero+" second")
	require.Len(t, strings.Fields(s.Kubectl(t, "", "get", "secrets", "-n", s.Home, "-o", "name")), 2, "a refusal leaves no Secret")

	s.backUp("b")
	require.Equal(t, []string{"b"}, s.direct("second", key).names("backup get"))
	s.direct("third", "its own").ok("backup-location create third --wait")
	s.setPrice("2")
	s.backUp("c --storage-location third")
	require.Equal(t, []string{"c"}, s.names("backup get --storage-location third"))
	require.Equal(t, []string{"c"}, s.direct("third", "its own").names("backup get"))
	require.Contains(t, s.ok("backup diff b c"), "prices")

	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	s.ok("backup-location set second --cache-limit 1Gi --movers-per-node 2 --read-data-percent 5 --snapshot-class a=1")
	want := s.location("second")
	s.with("COFFERDAM_PASSWORD=unrelated", "COFFERDAM_CACHE_LIMIT=9Gi").ok(`backup-location set second --default=false --access-mode readonly
		--read-data-percent 0 --snapshot-class b=2 --credential store=cloud --wait --cacert`, s.File(string(authority)))
	want.Default, want.AccessMode, want.Maintenance.ReadDataPercent, want.ObjectStorage.CACert = false, v1alpha1.AccessReadOnly, new(0), authority
	want.SnapshotClasses = append([]v1alpha1.SnapshotClass{{Driver: "b", Class: "2"}}, want.SnapshotClasses...)
	require.Equal(t, want, s.location("second"))

	for _, line := range []string{"backup create x", "repo prune", "backup hold b", "schedule create x --schedule @daily"} {
		s.refuses("read-only", line+" --storage-location second")
	}
	require.Contains(t, s.exits(1, "backup delete b --confirm").Stderr, "is ReadOnly", "the operator's refusal is shown")
	require.Contains(t, s.ok("restore create --from-backup b --wait"), "Completed")

	s.refuses("holds another repository", "backup-location set default --copy-to third")
	s.refuses("is the default", "backup-location set third --copy-to default")
	s.ok(asVelero + " spare --prefix spare --backup-sync-period 1s")
	s.ok("backup-location set third --copy-to spare --copy-schedule", "@every 1s")
	s.refuses("onto itself", "backup-location set spare --copy-to third")
	s.eventually(`"backups": 1`, "backup-location get spare -o json")
	s.ok("backup-location set third --copy-schedule never")
	for _, line := range []string{"backup create x", "schedule create x --schedule @daily", "migrate backups --velero-repo " + t.TempDir()} {
		s.refuses("kept as a copy of third", line+" --storage-location spare")
	}
	s.ok("repo prune --storage-location spare")

	require.Contains(t, s.exits(1, "backup-location set third --wait --password-file", s.File("wrong")).Stderr, "Unavailable")
	s.ok("restore create --from-backup c --storage-location spare --dry-run")
	require.Contains(t, s.exits(0, "backup describe c").Stderr, "only counts are shown")
	s.refuses("wrong key", "backup describe c -o json")

	s.direct("third", "its own").ok("backup delete c --confirm")
	s.ok("backup-location set third --password-file", s.File("its own"))
	s.eventually(`\nc +Completed`, "backup get --storage-location spare")
	s.refuses("kept as a copy of third", "backup hold c")
	s.refuses("not both", "backup-location set third --no-copy --copy-to spare")
	s.ok("backup-location set third --no-copy")
	require.Empty(t, s.location("third").Maintenance.CopyTo)

	require.Equal(t, "Deleted backup-location second.\n", s.ok("backup-location delete -l site=b --confirm"))
	require.Equal(t, 3, strings.Count(s.ok("delete backup-location --all --confirm"), "Deleted"))
	require.Equal(t, []string{"b"}, s.direct("second", key).names("backup get"))
}
