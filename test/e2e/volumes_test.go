package e2e

import (
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/testenv"
)

func TestEverydayUse(t *testing.T) {
	t.Parallel()
	u, s := newUser(t).withBucket(), newShop(t)
	s.addRandomFile("data", 8)
	s.kubectl("", "create", "configmap", "prices", "--from-literal", "tea=3")
	u.ok(s.backup("monday")...)
	require.Greater(t, u.describe("backup", "monday").volume(t, "data").MovedBytes, int64(8<<20))

	t.Log("A backup after the pod was replaced is incremental")
	old := s.pod("web")
	s.kubectl("", "delete", "pod", old.Name)
	require.NotEqual(t, old.UID, s.pod("web").UID)
	s.inVolume("data", "echo new > books/tuesday.txt")
	s.kubectl("", "patch", "configmap", "prices", "-p", `{"data":{"tea":"4"}}`)
	u.ok(s.backup("tuesday")...)
	require.Less(t, u.describe("backup", "tuesday").volume(t, "data").MovedBytes, int64(100<<10))
	require.Regexp(t, `Changed +configmaps/`+s.namespace+`/prices\n(?s:.*)- +tea: "3"\n +\+ +tea: "4"`, u.ok("backup", "diff", "monday", "tuesday"))

	t.Log("Single files come out with no cluster")
	volume := "--volume=" + s.namespace + "/data"
	require.Equal(t, "books\nbooks/"+fileName+"\nbooks/tuesday.txt\n", u.ok("backup", "ls", "tuesday", volume, "--path", "books"))
	require.NotContains(t, u.ok("backup", "ls", "monday", volume), "tuesday.txt")
	u.ok("backup", "extract", "tuesday", volume, "--path", "books/"+fileName, "--to", "out", "--kubeconfig", "none")
	extracted, err := filepath.Glob(filepath.Join(u.Dir, "out", "*", "*"))
	require.NoError(t, err)
	require.Len(t, extracted, 1)
	require.Equal(t, fileContent, testenv.ReadFile(t, extracted[0]))

	download := u.Run(0, "backup", "download", "monday")
	require.Contains(t, download.Stderr, "Secrets in plain text")
	require.Contains(t, testenv.ReadFile(t, filepath.Join(u.Dir, "monday.tar")), base64.StdEncoding.EncodeToString([]byte(secretValue)))
	requireOneMessage(t, u.Run(2, "backup", "download", "monday"), "--force")

	t.Log("A restore over the live application leaves what differs, and says so")
	live := s.fingerprint("data")
	summary := u.ok("restore", "create", "over", "--from-backup", "monday")
	require.Regexp(t, `--existing-resource-policy update.*\n  configmaps/`+s.namespace+`/prices`, summary)
	require.NotContains(t, summary, "kube-root-ca.crt")
	require.Equal(t, live, s.fingerprint("data"))
	require.Contains(t, u.ok("restore", "describe", "over", "--details"), "kube-root-ca.crt")
	require.NotEmpty(t, u.ok("restore", "logs", "over"))
	plan := u.ok("restore", "create", "--from-backup", "monday", "--existing-resource-policy", "update", "--dry-run")
	require.Regexp(t, `Would be changed:\n  configmaps/`+s.namespace+`/prices(?s:.*)\+ +tea: "3"`, plan)
	require.Equal(t, "4", s.kubectl("", "get", "configmap", "prices", "-o", "jsonpath={.data.tea}"))

	t.Log("A clone beside the original gets a volume of its own, from a backup whose parent is gone")
	u.ok("backup", "delete", "monday", "--confirm")
	clone, mapping := s.clone()
	u.ok("restore", "create", "--from-backup", "tuesday", mapping)
	require.NotEqual(t, u.VolumeOf(t, s.namespace, "data").Name, u.VolumeOf(t, clone.namespace, "data").Name)
	require.Equal(t, live, clone.fingerprint("data"))
	clone.requireServing()
	require.Equal(t, live, s.fingerprint("data"))

	t.Log("A backup notices that the volume was wiped")
	require.Positive(t, u.describe("backup", "tuesday").volume(t, "data").Turnover.Before.Files)
	s.inVolume("data", "find . -type f -size +1000k -exec rm {} +")
	require.Regexp(t, `volume `+s.namespace+`/data: \d+% of it is gone; the last backup before that is tuesday`, u.ok(s.backup("wednesday")...))
	u.requireNoLitter(s.namespace, clone.namespace)
}

func TestReleasedStaticVolume(t *testing.T) {
	t.Parallel()
	// released backs up a shop on a static volume, deletes it, and runs script in what is left.
	released := func(t *testing.T, script string) (u *user, s *shop, volume testenv.Volume, backedUp string) {
		t.Parallel()
		u = newUser(t).withBucket()
		class := testenv.Name("static")
		volume = u.LocalVolume(t, u.Nodes(t)[0], class)
		s = emptyShop(t, class)
		s.deploy("web", "data", class)
		backedUp = s.fingerprint("data")
		u.ok(s.backup("shop")...)
		s.destroy()
		s.kubectl("", "wait", "persistentvolume/"+volume.Name, "--for=jsonpath={.status.phase}=Released", "--timeout=2m")
		s.inDirectory(volume, script)
		return u, s, volume, backedUp
	}

	for name, script := range map[string]string{"identical": "true", "empty": "find . -mindepth 1 -delete"} {
		t.Run(name, func(t *testing.T) {
			u, s, volume, backedUp := released(t, script)
			u.ok("restore", "create", "--from-backup", "shop")
			require.Equal(t, volume.Name, u.VolumeOf(t, s.namespace, "data").Name)
			require.Equal(t, backedUp, s.fingerprint("data"))
			s.requireServing()
		})
	}

	t.Run("different", func(t *testing.T) {
		u, s, volume, backedUp := released(t, "echo newer than the backup > books/orders.txt")
		newer := s.inDirectory(volume, fingerprintScript)
		require.Contains(t, u.Run(3, "restore", "create", "first", "--from-backup", "shop").Stdout, "--in-place")
		require.Equal(t, newer, s.inDirectory(volume, fingerprintScript))
		require.Empty(t, strings.TrimSpace(s.kubectl("", "get", "deployments,pods", "-o", "name")))

		t.Log("The way out that the message names works")
		u.ok("restore", "create", "data", "--from-backup", "shop", "--in-place")
		u.ok("restore", "create", "rest", "--from-backup", "shop")
		require.Equal(t, backedUp, s.fingerprint("data"))
		s.requireServing()
	})
}
