package tenants

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/test/testenv"
)

// This file has the threats about what a tenant may see.

// everything returns all that the commands show of a backup.
func (p *person) everything(backup string) (text string) {
	for _, line := range []string{"get %s -o json", "describe %s --details", "describe %s -o json", "logs %s", "ls %s"} {
		text += p.ok("backup "+line, backup)
	}
	p.ok("backup download %[1]s -o %[1]s.tar", backup)
	return text + testenv.ReadFile(p.t, p.Dir+"/"+backup+".tar")
}

func key(t *testing.T, s *site) {
	p := s.team(t)
	p.withApp("any")
	p.ok("backup create a --wait")
	seen := p.everything("a") + p.ok("restore create r --from-backup a --wait") + p.ok("restore logs r") + p.ok("restore describe r -o json")
	p.refused("for administrators", "backup-location get")
	p.refused("for administrators", "repo info")
	p.refused("for administrators", "tenant get")

	s.admin(t).create(object("BackupStorageLocation", "broken", "", fmt.Sprintf(
		"provider: aws, objectStorage: {bucket: hidden-bucket}, config: {s3Url: %q}, encryptionKey: {name: hidden-secret, key: key}", s.bucket.PodEndpoint)))
	s.admin(t).ok("tenant set %s --storage-location broken", p.Home)
	testenv.Eventually(t, func() error {
		_, output := p.Start("backup", "create", testenv.Name("b"), "--wait").Ends()
		seen += output.All()
		return testenv.Matches("an administrator can see why", output.All())
	})
	seen += p.kubectl("get backups.cofferdam.dev,restores.cofferdam.dev,events,secrets,configmaps,pods -o json")
	store, err := url.Parse(s.bucket.PodEndpoint)
	require.NoError(t, err)
	for _, hidden := range []string{s.key, s.bucket.SecretKey, s.bucket.Name, store.Host, "hidden-"} {
		require.NotContains(t, seen, hidden)
	}
}

func neighbour(t *testing.T, s *site) {
	p, other := s.team(t), s.team(t)
	other.ok("backup create private --wait")
	other.ok("restore create private --from-backup private --wait")
	theirs := other.backup("private")
	p.ok("backup create own --wait")
	require.Equal(t, []string{"own"}, p.backupNames())
	for _, name := range []string{"private", theirs.Status.RecordUID, fmt.Sprintf("%s.%.8s.private", other.Home, theirs.Status.Tenant.NamespaceUID)} {
		for _, line := range []string{"backup ls %s", "backup diff own %s", "restore create --dry-run --from-backup %s", "restore logs %s"} {
			p.refused("not found", line, name)
		}
		restore := testenv.Name("r")
		p.create(object("Restore", restore, "", fmt.Sprintf("backupName: %q", name)))
		require.Regexp(t, "^Failed:.*not found", p.ended("restores/"+restore))
	}
	refuses(p.signIn(), http.StatusNotFound, wire.RestoreReport, wire.Ref{Key: other.kubectl("get restores.cofferdam.dev/private -o jsonpath={.metadata.uid}")})
	require.NotContains(t, p.exits(2, "backup ls privat"), "private", "no name is suggested")
	p.ok("backup create private --wait") // Nor is the name taken.
}

func part(t *testing.T, s *site) {
	p, other, admin := s.team(t), s.team(t), s.admin(t)
	other.kubectl("create configmap merger-plans")
	pod := other.withApp("any")
	other.kubectl(`annotate pod %s pre.hook.backup.velero.io/command=["false"]`, pod.Name)
	admin.exits(3, "backup create both --include-namespaces %s,%s --include-cluster-scoped-resources storageclasses --labels reason=takeover --wait", p.Home, other.Home)
	admin.ok("backup create without --include-namespaces %s --include-resources configmaps --wait", other.Home)

	require.Equal(t, []string{"both"}, p.backupNames())
	require.Contains(t, p.ok("backup get"), "(administrator's)")
	seen := p.everything("both") + p.ok("restore create --from-backup both --dry-run -o json") + p.ok("restore create r --from-backup both --wait") + p.ok("restore logs r")
	require.Contains(t, seen, "prices")
	require.NotRegexp(t, other.Home+"|merger|takeover|"+s.class, seen)

	own := p.backup("both").Status
	require.Equal(t, v1alpha1.PhaseCompleted, own.Phase, "the other's failure is not shown")
	require.Zero(t, own.Bytes+int64(own.Errors))
	require.Equal(t, strings.Count(p.ok("backup ls both"), "\n"), own.Objects[v1alpha1.OutcomeCaptured])
	require.NotContains(t, p.exits(2, "backup ls both --volume %s/data", other.Home), "note")
	p.refused("not found", "backup ls without")
}

func labels(t *testing.T, s *site) {
	p, other, admin := s.team(t), s.team(t), s.admin(t)
	admin.ok("backup create guarded --include-namespaces %s --wait", p.Home)
	other.ok("backup create theirs --wait")
	p.refused("the administrator's", "backup delete guarded --confirm")
	p.refused("the administrator's", "backup hold guarded --reason mine")
	for i, target := range []v1alpha1.Backup{admin.backup("guarded"), other.backup("theirs")} {
		for j, request := range []string{v1alpha1.HoldAnnotation + ": mine", v1alpha1.DeleteAnnotation + ": 'true'"} {
			name := fmt.Sprint("pointer-", i, "-", j)
			p.create(object("Backup", name, fmt.Sprintf("labels: {%s: default}, annotations: {%s: %s, %s}", v1alpha1.LocationLabel, catalog.RecordAnnotation, name+"/"+target.Status.RecordUID, request), ""))
		}
		p.ok("backup create after-%d --wait", i)
	}
	testenv.Eventually(t, func() error {
		return testenv.Matches(`^$`, regexp.MustCompile(`pointer-\d-1`).FindString(p.kubectl("get backups.cofferdam.dev")))
	})
	for _, uid := range []string{admin.backup("guarded").Status.RecordUID, other.backup("theirs").Status.RecordUID} {
		require.NotContains(t, s.installer(t).ok("backup describe %s -o json", uid), "mine")
	}
}

func viewer(t *testing.T, s *site) {
	boss := s.team(t)
	boss.ok("backup create own --wait")
	s.admin(t).ok("backup create viewed --include-namespaces %s --wait", boss.Home)
	p := s.member(t, boss.Home, "view")
	require.ElementsMatch(t, []string{"own", "viewed"}, p.backupNames())
	for _, name := range []string{"own", "viewed"} {
		described := p.ok("backup describe %s", name)
		require.Contains(t, described, "Completed")
		require.NotContains(t, described, "till")
		for _, line := range []string{"backup describe %s --details", "backup ls %s", "backup logs %s", "backup download %s", "backup diff own %s", "backup extract %s --to x", "restore create --dry-run --from-backup %s"} {
			p.refused("may not", line, name)
		}
	}
	session := p.signIn()
	for _, op := range []string{"log", "report", "objects", "download", "diff", "volume", "dump"} {
		require.Equal(t, http.StatusForbidden, session.post("/v1/namespaces/"+p.Home+"/backups/"+op, `{"key": "own"}`).StatusCode, op)
	}
	refuses(session, http.StatusForbidden, wire.OpenVolume, wire.VolumeRequest{})
	refuses(session, http.StatusForbidden, wire.LiveLog, wire.RunName{})
	refuses(session, http.StatusForbidden, wire.RestoreReport, wire.Ref{})
	require.Contains(t, p.audits(), `"operation":"backups/download","allowed":false`)
	require.NotContains(t, p.audits(), `"allowed":true`)
}

func successor(t *testing.T, s *site) {
	first, admin := s.team(t), s.admin(t)
	first.ok("backup create own --wait")
	admin.ok("backup create inherited --include-namespaces %s --wait", first.Home)
	uid := first.backup("own").Status.RecordUID
	s.DeleteNamespace(t, first.Home)
	s.Kubectl(t, "", "create", "namespace", first.Home)

	p := s.member(t, first.Home, "edit")
	p.ok("backup create new --wait")
	require.Equal(t, []string{"new"}, p.backupNames())
	for _, name := range []string{"own", uid, "inherited"} {
		p.refused("not found", "backup ls %s", name)
	}
	require.Regexp(t, "default +1 +1 .* false", admin.ok("tenant hand-over %s --dry-run", p.Home))
	p.refused("not found", "backup ls own")

	admin.ok("tenant hand-over %s", p.Home)
	p.eventually(`(?m)^own +Completed`, "backup get")
	require.ElementsMatch(t, []string{"new", "own", "inherited"}, p.backupNames())
	p.ok("restore create --from-backup own --wait")
	require.Equal(t, "1", p.kubectl("get configmap prices -o jsonpath={.data.tea}"))
	p.ok("backup delete own --confirm")
	require.NotContains(t, s.installer(t).ok("backup get -o json"), uid)
}
