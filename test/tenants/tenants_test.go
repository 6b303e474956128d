package tenants

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/guides"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(4)
	m.Run()
}

// threats are named as in docs/reference/tenants.md.
var threats = map[string]func(*testing.T, *site){
	"key": key, "spec": spec, "author": author, "unvouched": unvouched, "revoked": revoked, "kinds": kinds, "escalation": escalation, "deputy": deputy,
	"clone": clone, "documents": documents, "parked": parked, "quantities": quantities, "neighbour": neighbour, "part": part, "labels": labels, "viewer": viewer, "successor": successor,
	"sessions": sessions, "administration": administration, "quota": quota, "queue": queue, "flood": flood,
	"hooks": hooks, "hostpath": hostPath, "volumes": volumes, "chunks": chunks,
}

var uses = map[string]func(*testing.T, *site){
	"objects": objects, "data": data, "credentials": credentials, "limits": limits, "paging": paging, "administrator": administrator, "new cluster": newCluster,
}

func TestTenants(t *testing.T) {
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z]+)` \\|.*\\|.*\\|$").FindAllStringSubmatch(testenv.ReadFile(t, "../../docs/reference/tenants.md"), -1) {
		listed = append(listed, row[1])
	}
	require.ElementsMatch(t, listed, slices.Collect(maps.Keys(threats)), "each line of the threat model is a test")

	s := newSite(t)
	t.Cleanup(func() {
		if t.Failed() {
			s.admin(t).startKubectl("", "logs deployment/cofferdam-operator --tail=100").Ends()
		}
	})
	s.installer(t).ok("install --wait")
	withoutSelfService(t, s)
	followGuide(t, s)
	t.Run("on", func(t *testing.T) {
		for _, tests := range []map[string]func(*testing.T, *site){uses, threats} {
			for name, test := range tests {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					test(t, s)
				})
			}
		}
	})
	if !t.Failed() { // The operator's log is wanted otherwise.
		s.admin(t).ok("install --self-service=false")
		const grants = "get mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,rolebindings -o name"
		require.NotRegexp(t, "cofferdam-tenant|rolebinding.*cofferdam-server", s.admin(t).kubectl(grants))
	}
}

// planted is the namespace of what was made before there was admission.
const planted = "planted"

func withoutSelfService(t *testing.T, s *site) {
	s.Kubectl(t, "", "create", "namespace", planted)
	p := s.admin(t).in(planted)
	forged := `annotations: {cofferdam.dev/author: '{"username": "admin", "groups": ["system:masters"], "voucher": "any"}'}`
	p.create(object("Backup", "early", "", "") + object("Restore", "early", "", "backupName: early") + object("Schedule", "early", forged, "schedule: '@every 1s'"))
	require.Regexp(t, "^Failed:self-service is off", p.ended("backups/early"))
	require.Regexp(t, "^Failed:self-service is off", p.ended("restores/early"))
	testenv.Eventually(t, func() error {
		return testenv.Matches("FailedValidation.*self-service is off", p.kubectl("get schedules.cofferdam.dev/early -o jsonpath={.status.phase}{.status.validationErrors}"))
	})
	p.refused("--self-service", "backup create mine")
}

// followGuide turns self-service on.
func followGuide(t *testing.T, s *site) {
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	guide := testenv.ReadFile(t, "../../docs/guides/self-service.md")
	require.True(t, strings.Contains(guide, guides.PrivateCluster))
	team := s.signedIn(t, "wiki", "wiki-team", certificateOf(t, "wiki-team"))
	guides.Run(t, s.admin(t).With("CHECKOUT="+checkout, "STORAGE_CLASS="+s.class, "TEAM_KUBECONFIG="+team.kubeconfig), guide)
}
