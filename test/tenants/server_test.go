package tenants

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/test/testenv"
)

// This file has the threats to the server, and to other tenants' turns.

func sessions(t *testing.T, s *site) {
	p, other := s.team(t), s.team(t)
	session, login := p.withoutSession(), p.login()
	refuses(session, http.StatusUnauthorized, wire.ListBackups, wire.Listing{})
	refuses(session, http.StatusUnauthorized, wire.SignIn, wire.Credentials{Login: login, Secret: "a guess"})
	refuses(session, http.StatusUnauthorized, wire.SignIn, wire.Credentials{Login: "../../secrets/till", Secret: secret})
	_, made := ask(session, wire.SignIn, wire.Credentials{Login: login, Secret: secret})
	refuses(session, http.StatusUnauthorized, wire.SignIn, wire.Credentials{Login: login, Secret: secret})

	session.token = made.Token
	ask(session, wire.ListBackups, wire.Listing{})
	for _, namespace := range []string{other.Home, home} {
		session.person = p.in(namespace)
		refuses(session, http.StatusUnauthorized, wire.ListBackups, wire.Listing{})
	}
	named := object("Login", "from-git", "", fmt.Sprintf("secretHash: '%064d'", 0))
	require.Contains(t, s.admin(t).in(p.Home).startKubectl(named, "create").Exits(1).Stderr, "takes generateName")
}

func administration(t *testing.T, s *site) {
	session, tried := s.team(t).signIn(), 0
	for _, shape := range wire.Shapes {
		if strings.HasPrefix(shape.Summary, "For administrators") {
			tried++
			require.Equal(t, http.StatusForbidden, session.post(strings.Replace(shape.Path, "{namespace}", session.Home, 1), "{}").StatusCode, shape.Name)
		}
	}
	require.Greater(t, tried, 10)
	refuses(s.member(t, home, "view").signIn(), http.StatusForbidden, wire.ListObjects, wire.ObjectListing{Ref: wire.Ref{Key: "everything"}})
}

func quota(t *testing.T, s *site) {
	p := s.team(t)
	s.admin(t).ok("tenant set %s --max-backups 2", p.Home)
	p.ok("backup create a --wait")
	p.ok("backup create b --wait")
	p.kubectl("delete backups.cofferdam.dev --all")
	p.refused("may have 2 backups", "backup create c --wait")
	p.eventually(`(?m)^a +Completed`, "backup get")
	p.ok("backup delete a --confirm")
	p.ok("backup create d --wait")
}

func queue(t *testing.T, s *site) {
	greedy, p := s.team(t), s.team(t)
	pod := testenv.IdlePod(greedy.Home, "slow")
	pod.Annotations = map[string]string{"pre.hook.backup.velero.io/command": `["sleep", "500"]`, "pre.hook.backup.velero.io/timeout": "10m"}
	s.StartPod(t, pod)
	var many strings.Builder
	for i := range 200 {
		many.WriteString(object("Backup", fmt.Sprint("b-", i), "", ""))
	}
	greedy.create(many.String())
	p.ok("backup create one --wait")
	phases := greedy.kubectl("get backups.cofferdam.dev -o jsonpath={.items[*].status.phase}")
	require.Equal(t, "InProgress", strings.TrimSpace(strings.ReplaceAll(phases, "New", "")), "one has begun, and the rest wait")
}

func flood(t *testing.T, s *site) {
	p := s.team(t)
	noisy, quiet := p.signIn(), s.team(t).signIn()
	path := wire.GetBackup.Path(noisy.Home)
	require.Equal(t, http.StatusRequestEntityTooLarge, noisy.post(path, `{"key": "`+strings.Repeat("a", wire.MaxRequest)+`"}`).StatusCode)
	for _, body := range []string{"{", `{"kee": "a"}`, strings.Repeat("[", 100_000)} {
		require.Equal(t, http.StatusBadRequest, noisy.post(path, body).StatusCode)
	}
	p.withApp("any")
	p.ok("backup create a --wait")
	var opened wire.Volume
	for range 8 {
		opened = noisy.open("a")
	}
	refuses(noisy, http.StatusTooManyRequests, wire.ListBackups, wire.Listing{})
	ask(noisy, wire.ReadDir, wire.DirRequest{Handle: opened.Handle, Dir: opened.Snapshot.Root})
	ask(quiet, wire.ListBackups, wire.Listing{})
}
