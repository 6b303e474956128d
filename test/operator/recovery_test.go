package operator

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// commandBlock matches a block of a page, and the comment that may mark it as the reader's own.
var commandBlock = regexp.MustCompile("(?s)(<!-- not tested[^>]*>\n)?```sh\n(.*?)```")

func TestTheDisasterRecoveryPage(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(inCheckout(t, "docs/disaster-recovery.md"))
	require.NoError(t, err)
	var script strings.Builder
	untested := 0
	for _, block := range commandBlock.FindAllStringSubmatch(string(page), -1) {
		if block[1] != "" {
			untested++
		} else {
			script.WriteString(block[2])
		}
	}
	require.Equal(t, 2, untested, "only the reader's settings and the push to their registry are left out")

	u := newLabUser(t)
	u.cluster.Snapshots(t)
	s := newShop(t, u.cluster)
	data := s.fill(t, 1)
	u.direct().ok("repo init")
	u.direct().ok("backup create last-night --include-namespaces %s -n %s", s.namespace, u.cluster.NamespaceName(t))
	u.cluster.DeleteNamespace(t, s.namespace)

	u.direct().with("BACKUP=last-night", "APP="+s.namespace).must(0, "bash", "-euxc", script.String())
	require.Equal(t, data, s.fingerprint(t))
	require.Equal(t, "Completed Completed", u.kubectl("get backups.cofferdam.dev last-night recovered -o jsonpath={.items[*].status.phase}"))
}
