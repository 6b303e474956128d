//go:build upgrade

// Package upgrade installs the released version in a lab of its own, and upgrades it to the checkout. See `make test-upgrade`.
package upgrade

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/test/testenv"
)

var released = flag.String("released", "", "the binary of the released version")

const oldImage = "cofferdam:released"

type versions struct {
	Version string
	Parts   []install.Part
}

func TestAnUpgradeInTheMiddleOfABackupAndARestore(t *testing.T) {
	require.FileExists(t, *released, "run make test-upgrade")
	c := testenv.PrivateLab(t)
	newImage, bucket := testenv.Image(t), testenv.NewBucket(t)
	now := testenv.NewBareUser(t, c, "")
	old := now.With()
	old.Binary = *released
	run := func(u *testenv.User, line string) string { return u.Run(0, strings.Fields(line)...).Stdout }
	kubectl := func(line string) string { return c.Kubectl(t, "", strings.Fields(line)...) }
	direct := func(u *testenv.User) *testenv.User { return u.WithBucket(bucket).With("COFFERDAM_PASSWORD=a key") }

	archive := filepath.Join(t.TempDir(), "image.tar")
	run(old, "image --tag "+oldImage+" --output "+archive)
	testenv.LoadArchive(t, archive)
	run(old, "install --local-storage-only --wait --image "+oldImage)
	run(direct(old), "install --wait --cluster-name prod --image "+oldImage)
	kubectl("create namespace shop")
	claim := testenv.Claim("shop", "data", "cofferdam-local")
	claim.Spec.Resources.Requests["storage"] = resource.MustParse("1Gi")
	pod := c.StartPod(t, testenv.IdlePod("shop", "app", c.CreateClaim(t, claim)))
	sum := func(namespace string) string {
		return c.InPod(t, c.ReadyPod(t, namespace, ""), "sha256sum", "/data/data/file")
	}
	fill := func() string {
		c.InPod(t, pod, "sh", "-c", "head -c 60000000 /dev/urandom >/data/data/file")
		return sum("shop")
	}
	run(old, "schedule create nightly --schedule @yearly --include-namespaces shop --keep-daily 7")
	before := fill()
	run(old, "backup create before --from-schedule nightly --wait")

	during := fill()
	kubectl("-n shop annotate pod app pre.hook.backup.velero.io/command=[\"touch\",\"/tmp/frozen\"] post.hook.backup.velero.io/command=[\"rm\",\"-f\",\"/tmp/frozen\"]")
	run(old, "backup create during --include-namespaces shop --bandwidth 1Mi")
	run(old, "restore create during --from-backup before --namespace-mappings shop:before --bandwidth 1Mi")
	testenv.Eventually(t, func() error {
		return testenv.Matches(`^(pod/.*\n){2}`, kubectl("-n cofferdam get pods -o name --field-selector status.phase=Running -l "+mark.Component+"="+mark.Mover))
	})
	for _, part := range testenv.Decode[versions](t, run(now, "version -o json")).Parts {
		require.Equal(t, oldImage, part.Image, part.Name)
	}

	run(now, "install --wait --image "+newImage)
	for _, name := range []string{"backups.cofferdam.dev/during", "restores.cofferdam.dev/during"} {
		kubectl("-n cofferdam wait --for=jsonpath={.status.completionTimestamp} --timeout=6m " + name)
		status := kubectl("-n cofferdam get -o jsonpath={.status} " + name)
		require.Contains(t, status, `"phase":"Completed"`)
		require.Contains(t, status, `"attempts":2`, "each version is to have had a part in it")
	}
	require.NotContains(t, c.InPod(t, pod, "ls", "/tmp"), "frozen")
	require.Equal(t, before, sum("before"))
	run(now, "restore create --from-backup during --namespace-mappings shop:during --wait")
	require.Equal(t, during, sum("during"))
	testenv.Eventually(t, func() error {
		return testenv.Matches("^$", kubectl("-n cofferdam get jobs,pods,secrets,leases,persistentvolumeclaims,configmaps -o name -l "+mark.Temporary))
	})

	installed := testenv.Decode[versions](t, run(now, "version -o json"))
	require.Len(t, installed.Parts, 4)
	for _, part := range installed.Parts {
		require.Equal(t, []string{installed.Version, newImage}, []string{part.Version, part.Image}, part.Name)
	}
	require.Regexp(t, `OK +version.*local-storage-node`, run(now, "doctor"))
	run(now, "backup create after --from-schedule nightly --wait")
	run(direct(now), "repo verify --read-data")
	require.Regexp(t, `(?s)cluster prod.*\nnightly .* after, `, run(direct(now), "install --recover --dry-run"))
	require.Contains(t, run(direct(old), "backup get"), "after", "a client that has not been upgraded still reads the repository")
}
