package tenants

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// This file has the threats to pods and volumes.

func hooks(t *testing.T, s *site) {
	boss := s.team(t)
	pod := boss.withApp("confidential")
	boss.ok("backup create bosses --wait")
	s.Kubectl(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: no-exec}, rules: [
		{apiGroups: [cofferdam.dev], resources: ["*"], verbs: ["*"]}, {apiGroups: [""], resources: [pods, configmaps, persistentvolumeclaims], verbs: ["*"]}]}`, "create", "-f", "-")
	p := s.member(t, boss.Home, "no-exec")
	p.refused("may not create pods/exec", "backup create data --wait")
	p.refused("may not read volumes", "backup extract bosses --volume %s/data --to out", p.Home)
	p.refused("may not create pods/exec", "restore create --from-backup bosses --in-place --wait")

	p.kubectl(`annotate pod app pre.hook.backup.velero.io/command=["touch","/tmp/pre"] post.hook.backup.velero.io/command=["touch","/tmp/post"] cofferdam.dev/dump-command=/bin/mktemp`)
	_, output := p.Start("backup", "create", "hooked", "--skip-volume-data", "--wait").Ends()
	require.Regexp(t, "may not run commands|forbidden", output.All())
	require.Empty(t, s.InPod(t, pod, "ls", "/tmp"))
}

func hostPath(t *testing.T, s *site) {
	p := s.team(t)
	pod := testenv.IdlePod(p.Home, "app")
	pod.Annotations = map[string]string{"backup.velero.io/backup-volumes": "host"}
	pod.Spec.Volumes = []corev1.Volume{{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc"}}}}
	s.StartPod(t, pod)
	p.Start("backup", "create", "a", "--default-volumes-to-fs-backup", "--wait").Ends()
	require.Zero(t, p.backup("a").Status.Files)
	p.refused("no (data|volumes)", "backup ls a --volume %s/app/host", p.Home)

	p.kubectl("delete pod app --grace-period=1")
	s.Kubectl(t, "", "label", "namespace", p.Home, "pod-security.kubernetes.io/enforce=baseline")
	testenv.Eventually(t, func() error {
		_, output := p.startKubectl("", "run probe --image x --privileged --dry-run=server").Ends()
		return testenv.Matches("violates PodSecurity", output.Stderr)
	})
	require.Contains(t, p.exits(3, "restore create --from-backup a --wait"), "violates PodSecurity")
	require.Empty(t, p.kubectl("get pods -o name"))
}

func volumes(t *testing.T, s *site) {
	p, victim := s.team(t), s.team(t)
	p.withApp("planted")
	theirs := victim.withApp("confidential")
	volume := victim.kubectl("get pvc data -o jsonpath={.spec.volumeName}")
	p.ok("backup create a --wait")
	p.kubectl("delete pod/app pvc/data --grace-period=1")

	// Kubernetes never binds such a claim, but its spec names the volume.
	p.ok("restore create r --from-backup a --include-resources persistentvolumeclaims --resource-modifier-file %s", p.File(modifier("persistentvolumeclaims", "/spec/volumeName", volume)))
	p.create(fmt.Sprintf("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: bait}, spec: {volumeName: %s, storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}", volume, s.class))
	p.ended("restores/r")
	p.Start("backup", "create", "b", "--wait").Ends()
	p.refused("no (data|volume)", "backup ls b --volume %s/bait", p.Home)

	p.kubectl("delete pvc data --ignore-not-found")
	p.create(fmt.Sprintf("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: %s, storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}", volume, s.class))
	status, _ := p.Start("restore", "create", "over", "--from-backup", "a", "--in-place", "--wait").Ends()
	require.NotZero(t, status)
	require.Equal(t, "confidential\n", s.InPod(t, theirs, "cat", mountOf(theirs)+"/note"))
	require.Equal(t, victim.Home, s.Kubectl(t, "", "get", "pv", volume, "-o", "jsonpath={.spec.claimRef.namespace}"))
}

func chunks(t *testing.T, s *site) {
	var sessions []*session
	var opened []wire.Volume
	for _, text := range []string{"mine", "confidential"} {
		p := s.team(t)
		p.withApp(text)
		p.ok("backup create a --wait")
		sessions = append(sessions, p.signIn())
		opened = append(opened, sessions[len(sessions)-1].open("a"))
	}
	session, own, victim, theirs := sessions[0], opened[0], sessions[1], opened[1]
	var note repository.Entry
	for dirs := []repository.Entry{theirs.Snapshot.Root}; note.Name == ""; dirs = dirs[1:] {
		_, dir := ask(victim, wire.ReadDir, wire.DirRequest{Handle: theirs.Handle, Dir: dirs[0]})
		for _, e := range dir.Entries {
			if e.Type == repository.EntryDir {
				dirs = append(dirs, e)
			} else if e.Name == "note" {
				note = e
			}
		}
	}
	_, lists := ask(victim, wire.ListChunks, wire.Files{Handle: theirs.Handle, Files: []repository.Entry{note}})
	_, text := try(victim, wire.ReadChunks, wire.Chunks{Handle: theirs.Handle, Chunks: lists[0]})
	require.Contains(t, text, "confidential")

	for handle, want := range map[string]int{own.Handle: http.StatusForbidden, theirs.Handle: http.StatusGone} {
		refuses(session, want, wire.ReadDir, wire.DirRequest{Handle: handle, Dir: theirs.Snapshot.Root})
		refuses(session, want, wire.ListChunks, wire.Files{Handle: handle, Files: []repository.Entry{note}})
		refuses(session, want, wire.ReadChunks, wire.Chunks{Handle: handle, Chunks: lists[0]})
		refuses(session, want, wire.MatchChunk, wire.Comparison{Handle: handle, Chunk: lists[0][0], Data: []byte("confidential\n")})
	}
	require.Contains(t, session.audits(), `"operation":"volumes/data","allowed":false`)
	note.Type = repository.EntryDir // A file's text must not pass for a directory.
	refuses(victim, http.StatusForbidden, wire.ReadDir, wire.DirRequest{Handle: theirs.Handle, Dir: note})
}
