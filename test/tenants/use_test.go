package tenants

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/test/testenv"
)

func objects(t *testing.T, s *site) {
	p := s.member(t, s.team(t).Home, "edit")
	require.Contains(t, p.ok("backup create monday --dry-run"), "5 to capture")
	require.Contains(t, p.ok("backup create monday --wait"), "Backup monday: Completed")
	p.kubectl(`patch configmap prices -p {"data":{"tea":"2"}}`)
	p.create(object("Backup", "tuesday", "", "")) // as from Git
	require.Equal(t, "Completed:", p.ended("backups/tuesday"))
	testenv.Eventually(t, func() error {
		return testenv.Matches("Completed", p.kubectl("get events --field-selector involvedObject.name=tuesday"))
	})

	require.ElementsMatch(t, []string{"monday", "tuesday"}, p.backupNames())
	require.Contains(t, p.ok("backup describe monday --details"), "prices")
	require.Contains(t, p.ok("backup logs monday"), "finished")
	require.Contains(t, p.ok("backup ls monday"), "secrets/"+p.Home+"/till")
	require.Regexp(t, `(?s)Changed +configmaps/.*\+ +tea: "2"`, p.ok("backup diff monday tuesday"))
	p.ok("backup download monday -o monday.tar")
	require.Contains(t, p.StartProgram("tar", "-xOf", "monday.tar").Exits(0).Stdout, `tea: "1"`)
	require.Regexp(t, `"operation":"backups/download","allowed":true,"backup":"monday"`, p.audits())

	p.kubectl("delete secret till")
	const restore = "restore create back --from-backup monday --existing-resource-policy update --include-resources configmaps "
	require.Contains(t, p.ok(restore+"--dry-run"), `tea: "2"`)
	require.Contains(t, p.ok(restore+"--wait"), "1 updated")
	require.Equal(t, "1", p.kubectl("get configmap prices -o jsonpath={.data.tea}"))
	require.NotContains(t, p.kubectl("get secrets"), "till")
	require.Contains(t, p.ok("restore describe back --details"), "prices")
	require.Contains(t, p.ok("restore logs back"), "finished")
	p.ok("restore delete back --confirm")

	p.Run(0, "schedule", "create", "often", "--schedule", "@every 2s", "--keep-last", "1")
	p.eventually(`often-\S+ +Completed`, "backup get")
	p.ok("schedule pause often")
	p.ok("restore create --from-schedule often --wait")
	require.NotContains(t, p.ok("schedule describe often"), "administrators")
	p.ok("schedule retention often")

	p.ok("backup hold monday --reason audit")
	p.refused("held", "backup delete monday --confirm")
	p.ok("backup release monday")
	p.ok("backup delete monday --confirm")
	require.NotContains(t, p.backupNames(), "monday")
	require.NotContains(t, s.installer(t).ok("backup get"), p.Home+"."+string(p.backup("tuesday").Status.Tenant.NamespaceUID)[:8]+".monday")
}

// withApp gives a namespace the pod "app", whose claim "data" has two files.
func (p *person) withApp(text string) *corev1.Pod {
	pod := testenv.IdlePod(p.Home, "app", p.site.CreateClaim(p.t, testenv.Claim(p.Home, "data", p.site.class)))
	pod = p.site.StartPod(p.t, pod)
	p.site.InPod(p.t, pod, "sh", "-ec", "cd "+mountOf(pod)+"; echo "+text+" >note; head -c 9000000 /dev/urandom >large")
	return pod
}

func mountOf(pod *corev1.Pod) string { return pod.Spec.Containers[0].VolumeMounts[0].MountPath }

func data(t *testing.T, s *site) {
	p := s.member(t, s.team(t).Home, "edit")
	pod := p.withApp("first")
	sum := s.InPod(t, pod, "sha256sum", mountOf(pod)+"/large")[:64]
	p.kubectl(`annotate pod app pre.hook.backup.velero.io/command=["touch","/tmp/pre"] post.hook.backup.velero.io/command=["touch","/tmp/post"] cofferdam.dev/dump-command=hostname`)
	p.ok("backup create monday --wait")
	require.Equal(t, "post\npre\n", s.InPod(t, pod, "ls", "/tmp"))
	require.Equal(t, "large\nnote\n", p.ok("backup ls monday --volume %s/data", p.Home))
	p.ok("backup extract monday --volume %s/data --to all", p.Home)
	require.Contains(t, p.StartProgram("sha256sum", "all/large").Exits(0).Stdout, sum)
	p.ok("backup extract monday --volume %s/data --to all", p.Home) // What is there is the same.
	require.NoError(t, os.WriteFile(filepath.Join(p.Dir, "all", "note"), []byte("other\n"), 0o644))
	p.refused("differs", "backup extract monday --volume %s/data --to all", p.Home)
	p.ok("backup extract monday --volume %s/data --to all --overwrite", p.Home)
	require.Equal(t, "first\n", testenv.ReadFile(t, filepath.Join(p.Dir, "all", "note")))
	p.ok("backup extract monday --volume %s/data --path note --to one", p.Home)
	require.Equal(t, "first\n", testenv.ReadFile(t, filepath.Join(p.Dir, "one", "note")))
	require.Contains(t, p.audits(), `"paths":["note"]`)
	require.Equal(t, "app\n", p.Run(0, "backup", "extract", "monday", "--dump", p.Home+"/app", "--to", "-").Stdout)

	other := s.Namespace(t)
	p.grant(other, "edit")
	p.ok("restore create copy --from-backup monday --namespace-mappings %s:%s --wait", p.Home, other)
	testenv.Eventually(t, func() error {
		_, output := p.in(other).startKubectl("", "exec app -- sha256sum %s/large", mountOf(pod)).Ends()
		return testenv.Matches(sum, output.Stdout)
	})

	s.InPod(t, pod, "sh", "-c", "cd "+mountOf(pod)+"; echo second >note; echo new >other")
	p.kubectl("delete pod app --grace-period=1")
	p.ok("restore create file --from-backup monday --in-place --volume %s/data --path note --wait", p.Home)
	pod = s.StartPod(t, testenv.IdlePod(p.Home, "app", testenv.Claim(p.Home, "data", s.class)))
	require.Equal(t, "first\nnew\n", s.InPod(t, pod, "cat", mountOf(pod)+"/note", mountOf(pod)+"/other"))

	p.kubectl(`annotate pod app pre.hook.backup.velero.io/command=["sleep","60"] pre.hook.backup.velero.io/timeout=10m`)
	p.ok("backup create slow")
	p.eventually("captured objects", "backup logs slow")
	p.ok("backup cancel slow")
	require.Regexp(t, "^Cancelled", p.ended("backups/slow"))
}

// credentials covers a token and an exec plugin. All other tests have a client certificate.
func credentials(t *testing.T, s *site) {
	withToken, token := s.robot(t, s.team(t).Home)
	answer := fmt.Sprintf(`{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": %q}}`, token)
	withPlugin := s.signedIn(t, withToken.Home, withToken.name, clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "/bin/echo", Args: []string{answer},
	}})
	for name, p := range map[string]*person{"token": withToken, "plugin": withPlugin} {
		p.ok("backup create %s --wait", name)
		require.Contains(t, p.ok("backup ls %s", name), "prices")
	}
}

func limits(t *testing.T, s *site) {
	p, admin := s.team(t), s.admin(t)
	spare := testenv.NewBucket(t)
	installer := s.admin(t)
	installer.User = installer.WithBucket(spare).With("COFFERDAM_PASSWORD=" + s.key)
	installer.ok("backup-location create spare --wait")
	admin.ok("tenant set %s --storage-location spare --min-interval 1h", p.Home)
	require.Regexp(t, p.Home+" +spare +1h", admin.ok("tenant get"))
	require.Contains(t, p.Run(1, "schedule", "create", "often", "--schedule", "@every 1m").Stderr, "may back up every 1h")

	p.ok("backup create first --wait")
	require.Regexp(t, p.Home+`\.\w+\.first +Completed`, installer.ok("backup get"))
	p.refused("the next may start at", "backup create second --wait")

	admin.ok("tenant set %s --min-interval 0 --max-bytes 1Mi", p.Home)
	p.withApp("any")
	p.eventually("may hold 1Mi", "backup create large --wait")
	require.NotContains(t, installer.ok("backup get"), "large")
}

func paging(t *testing.T, s *site) {
	p := s.team(t)
	for _, name := range []string{"a", "b", "c"} {
		p.ok("backup create %s --wait", name)
	}
	session := p.signIn()
	first, page := ask(session, wire.ListBackups, wire.Listing{Paging: wire.Paging{Limit: 2}})
	p.ok("backup create d --wait")
	rest, page := ask(session, wire.ListBackups, wire.Listing{Paging: wire.Paging{Limit: 2, Continue: page.Continue}})
	require.Len(t, rest, 1)
	require.Equal(t, []string{"c", "b", "a", ""}, []string{first[0].Name, first[1].Name, rest[0].Name, page.Continue})

	request := wire.ObjectListing{Ref: wire.Ref{Key: "a"}}
	whole, _ := ask(session, wire.ListObjects, request)
	var paged []v1alpha1.ObjectRef
	for request.Limit = 2; len(paged) == 0 || request.Continue != ""; request.Continue = page.Continue {
		var some []v1alpha1.ObjectRef
		some, page = ask(session, wire.ListObjects, request)
		paged = append(paged, some...)
	}
	require.Greater(t, len(whole), 2)
	require.Equal(t, whole, paged)
	request.Continue = "nonsense"
	refuses(session, http.StatusBadRequest, wire.ListObjects, request)
}

// administrator may do all that Cofferdam's objects allow, but may read no Secret and enter no pod.
func administrator(t *testing.T, s *site) {
	team := s.team(t)
	team.withApp("first")
	s.Kubectl(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: keyless}, rules: [
		{apiGroups: [cofferdam.dev], resources: ["*"], verbs: ["*"]}, {apiGroups: [""], resources: [configmaps], verbs: [list]}]}`, "create", "-f", "-")
	p := s.member(t, home, "keyless")
	p.ok("backup create keyless --include-namespaces %s --wait", team.Home)
	require.Contains(t, p.ok("backup describe keyless --details"), "prices")
	require.Contains(t, p.ok("backup logs keyless"), "finished")
	p.ok("backup extract keyless --volume %s/data --to out", team.Home)
	require.Equal(t, "first\n", testenv.ReadFile(t, filepath.Join(p.Dir, "out", "note")))
	require.Contains(t, p.ok("restore create --from-backup keyless --namespace-mappings %s:elsewhere --dry-run", team.Home), "created")
	for _, line := range []string{"backup verify keyless", "backup verify keyless --restore --include-resources configmaps", "repo verify", "repo prune --dry-run", "repo info", "restore get"} {
		require.NotContains(t, p.ok("%s", line), "reads the key of location default")
	}
	_, err := os.Stat(filepath.Join(p.Dir, ".cache", "cofferdam"))
	require.ErrorIs(t, err, os.ErrNotExist, "no repository was opened here")
}
