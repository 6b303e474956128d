package volumes

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/internal/data/filetree"
)

func TestTheUsersOfAClaimAreThoseThatMountIt(t *testing.T) {
	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
metadata: {name: db}
spec:
  securityContext: {runAsGroup: 5, fsGroup: 2000, supplementalGroups: [7]}
  volumes: [{name: shared, persistentVolumeClaim: {claimName: uploads}}, {name: tmp, ephemeral: {}}]
  initContainers:
  - {name: prepare, securityContext: {runAsUser: 0}, volumeMounts: [{name: data}]}
  - {name: sidecar, restartPolicy: Always, securityContext: {runAsUser: 8, runAsGroup: 9}, volumeMounts: [{name: data}]}
  containers:
  - {name: server, securityContext: {runAsUser: 999}, volumeMounts: [{name: data}, {name: tmp}]}
  - {name: web, volumeMounts: [{name: shared}]}
`), &pod))
	user := func(uid, gid uint32) filetree.User {
		return filetree.User{UID: uid, GID: gid, Groups: []uint32{7, 2000}}
	}
	for claim, want := range map[string][]filetree.User{
		"data-db-12": {user(999, 5), user(8, 9)},
		"db-tmp":     {user(999, 5)},
		"uploads":    {user(filetree.UnknownUser, 5)},
		"other":      nil,
	} {
		require.Equal(t, want, runsAs(&pod, func(volume string) bool { return isClaim(&pod, volume, claim) }), claim)
	}
}
