package dump

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

func recipeOf(annotations map[string]string) (Recipe, error) {
	return RecipeOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}, Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "metrics", Image: "postgres-exporter"}, {Name: "server", Image: "example.com/postgresql:17"},
	}}})
}

func TestAnnotations(t *testing.T) {
	r, err := recipeOf(map[string]string{v1alpha1.DumpAnnotation: " postgres\n"})
	require.NoError(t, err)
	require.Equal(t, "server", r.Container)
	for message, annotations := range map[string]map[string]string{
		`did you mean "mongodb"`: {v1alpha1.DumpAnnotation: "mongod"},
		"has both":               {v1alpha1.DumpAnnotation: "redis", v1alpha1.DumpCommandAnnotation: "x"},
		"JSON array":             {v1alpha1.DumpCommandAnnotation: `["cat", 1]`},
		"load-command must be":   {v1alpha1.DumpCommandAnnotation: "x", v1alpha1.LoadCommandAnnotation: "[]"},
		`no container "db"`:      {k8upCommand: "x", k8upContainer: "db"},
	} {
		_, err := recipeOf(annotations)
		require.ErrorContains(t, err, message)
	}
	for text, inShell := range map[string]bool{`[ -f x ] && cat x`: true, `[ "$A" = b ] && cat x`: true, `[ "cat", "x" ]`: false, `["date"]`: false} {
		c, err := parseCommand("", text)
		require.NoError(t, err)
		require.Equal(t, inShell, c.marked, text)
	}
}

func TestK8upsCommandsAreSplitAsK8upDoes(t *testing.T) {
	for text, words := range map[string][]string{
		`sh -c 'a "$B" c'`: {"sh", "-c", `a "$B" c`},
		`x -p"a b"`:        {"x", `-p"a`, `b"`},
		`'a'b ""`:          {"a", "b", ""},
		"x\t'open":         {"x", "open"},
	} {
		require.Equal(t, words, splitAsK8up(text))
	}
}

func TestACutDumpIsRefused(t *testing.T) {
	const rdb = "REDIS0012\xff12345678"
	for database, whole := range map[v1alpha1.Database]string{
		v1alpha1.DatabasePostgres: "--\n-- PostgreSQL database dump complete\n--\n\n--\n-- PostgreSQL database cluster dump complete\n--\n\n",
		v1alpha1.DatabaseMySQL:    "INSERT;\n\n-- Dump completed\n",
		v1alpha1.DatabaseMongoDB:  "bson\xff\xff\xff\xff",
		v1alpha1.DatabaseRedis:    rdb,
	} {
		r, err := recipeOf(map[string]string{v1alpha1.DumpAnnotation: string(database)})
		require.NoError(t, err)
		kept, err := r.checkEnd([]byte(whole + endMark))
		require.NoError(t, err)
		require.Equal(t, whole, string(kept))
		for _, cut := range []string{whole, whole[:len(whole)/2] + endMark, whole[:len(whole)-3] + endMark} {
			_, err := r.checkEnd([]byte(cut))
			require.Error(t, err, "%q", cut)
		}
	}
	kept, whole := endOfRDB([]byte(rdb + strings.Repeat("a1", 20)))
	require.True(t, whole)
	require.Equal(t, rdb, string(kept))
}

func TestOnlyTheStatementsOfPostgresAreAdapted(t *testing.T) {
	data := "\\connect shop\nCOPY public.t (a) FROM stdin;\n-- PostgreSQL database dump\nDROP DATABASE x;\n" + strings.Repeat("x", 64<<10) + "\\.\nDROP ROLE y;\n\\.\n"
	const section = "-- PostgreSQL database dump\nDROP DATABASE postgres"
	var out strings.Builder
	require.NoError(t, adaptPostgres(&out, strings.NewReader("DROP DATABASE IF EXISTS shop;\nDROP ROLE IF EXISTS a;\n"+data+section+";\n")))
	require.Equal(t, postgresPrelude+"DROP DATABASE IF EXISTS shop :cofferdam_force;\n"+data+section+" :cofferdam_force;\n", out.String())
}

func TestALongDumpIsStoredInParts(t *testing.T) {
	repo := repositorytest.New(t)
	for _, size := range []int{1, 200_000, 1_234_567} {
		data := make([]byte, size)
		_, _ = rand.Read(data)
		recipe := Recipe{File: "dump.sql", Container: "db", Oplog: true}
		w, err := newWriter(t.Context(), repo, Order{Recipe: recipe, Source: repository.Source{Kind: repository.SourceDump, Name: "db"}})
		require.NoError(t, err)
		w.partSize = 100_000
		_, err = w.Write(data[:size/2])
		require.NoError(t, err)
		require.NoError(t, w.checkpoint())
		_, err = w.Write(data[size/2:])
		require.NoError(t, err)
		id, err := w.save(recipe)
		require.NoError(t, err)
		w.close()

		stored, err := Open(t.Context(), repo, id)
		require.NoError(t, err)
		require.Equal(t, recipe, stored.Recipe)
		require.Len(t, stored.parts, (size+99_999)/100_000)
		var back bytes.Buffer
		require.NoError(t, stored.Copy(t.Context(), &back))
		require.True(t, bytes.Equal(data, back.Bytes()))
	}
}

func TestALoadThatStallsIsGivenUp(t *testing.T) {
	err := (&Stored{}).feed(t.Context(), nil, true, time.Millisecond, func(ctx context.Context, _ io.Reader, _ io.Writer) error {
		<-ctx.Done()
		return context.Cause(ctx)
	})
	require.ErrorContains(t, err, "took no input for 1ms")
}

func TestTheScriptsReachOnlyTheirOwnPod(t *testing.T) {
	// These clients connect to nothing, and note where they were told to.
	bin := t.TempDir()
	for name, code := range map[string]string{
		"psql":    `echo "$PGHOST$PGHOSTADDR$PGSERVICE" >"$SEEN"; echo on`,
		"mariadb": `echo "$2" >"$SEEN"`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+code), 0o700))
	}
	for _, c := range []struct {
		database       v1alpha1.Database
		variable, want string
	}{
		{v1alpha1.DatabasePostgres, "PGHOST=db.invalid", ""},
		{v1alpha1.DatabasePostgres, "PGHOST=/run,db.invalid", ""},
		{v1alpha1.DatabasePostgres, "PGHOSTADDR=127.0.0.2", ""},
		{v1alpha1.DatabasePostgres, "PGSERVICE=production", ""},
		{v1alpha1.DatabasePostgres, "PGHOST=/controller/run", "/controller/run"},
		{v1alpha1.DatabaseMariaDB, "MARIADB_HOST=db.invalid", "-hlocalhost"},
	} {
		words, seen := builtIns[c.database].run("connect").words, filepath.Join(t.TempDir(), "seen")
		script := exec.CommandContext(t.Context(), words[0], words[1:]...)
		script.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "SEEN=" + seen, c.variable}
		said, err := script.CombinedOutput()
		require.NoError(t, err, "%s", said)
		host, err := os.ReadFile(seen)
		require.NoError(t, err)
		require.Equal(t, c.want+"\n", string(host), c.variable)
	}
}
