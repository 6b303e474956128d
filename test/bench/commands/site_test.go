package commands

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/bench/gendata"
	"cofferdam.dev/cofferdam/test/bench/link"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	key    = "a key for the benchmark"
	newKey = "another key for the benchmark"
)

// site is what one column has to itself: a bucket behind a proxy, Cofferdam's namespace, and maybe an operator.
type site struct {
	b     *testing.B
	mode  mode
	input *input
	delay time.Duration

	// user has a kubeconfig, and in direct mode the repository too.
	user      *testenv.User
	home      string
	bucket    *testenv.Bucket
	proxy     *link.Proxy
	variables map[string]string
	operator  *exec.Cmd
}

func newSite(b *testing.B, cluster *testenv.Cluster, m mode, in *input, delay time.Duration) *site {
	s := &site{b: b, mode: m, input: in, delay: delay, home: testenv.Name("cofferdam"), bucket: testenv.NewBucket(b)}
	var err error
	s.proxy, err = link.NewProxy(s.bucket.Endpoint)
	require.NoError(b, err)
	b.Cleanup(s.proxy.Close)
	s.bucket.Endpoint = s.proxy.URL

	s.user = testenv.NewBareUser(b, cluster, "").With("COFFERDAM_NAMESPACE="+s.home, "AWS_EC2_METADATA_DISABLED=true")
	s.user.Binary = cmp.Or(*binary, s.user.Binary)
	velero, err := filepath.Abs("../../../internal/velero")
	require.NoError(b, err)
	under := func(prefix string) string { return strings.Replace(s.bucket.URL(), "?", "/"+prefix+"?", 1) }
	s.variables = map[string]string{
		"OBJECTS": in.namespace, "FILES": in.dir, "DIR": s.user.Dir, "VELERO": velero, "IMAGE": "registry.example/cofferdam:1",
		"CLONE": testenv.Name("clone"), "INSTALLED": testenv.Name("installed"), "NEW_KEY": s.user.File(newKey),
		"REPO": under("main"), "OTHER": under("other"), "COPY": under("copy"), "ROTATED": under("rotated"), "ROTATED_KEY": s.user.File("a third key"),
		"CREDENTIALS": s.user.File(s.credentials()),
	}
	return s
}

func (s *site) credentials() string {
	return fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\n", s.bucket.AccessKey, s.bucket.SecretKey)
}

// measure runs every step of the site's mode, and adds its sample.
func (s *site) measure(samples map[string]sample) {
	bare := s.user
	s.user = bare.WithBucket(s.bucket).With("COFFERDAM_REPO="+s.variables["REPO"], "COFFERDAM_PASSWORD="+key)
	for _, step := range fill {
		if s.mode == direct {
			samples[step.title()] = s.time(step)
		} else {
			s.run(s.expand(step.line))
		}
	}
	s.addBackups()
	if s.mode == operator {
		s.user = bare
		s.addLocation()
		defer s.stopOperator()
	}
	for _, step := range steps {
		if step.only == "" || step.only == s.mode {
			samples[step.title()] = s.time(step)
		}
		if s.mode == direct && step.command() == "repo change-password" {
			s.user.Export("COFFERDAM_PASSWORD=" + newKey)
		}
	}
}

func (s *site) expand(line string) (args []string) {
	for word := range strings.FieldsSeq(line) {
		args = append(args, os.Expand(word, func(name string) string { return s.variables[name] }))
	}
	return args
}

func (s *site) time(step step) (measured sample) {
	if step.run == nil {
		step.run = (*site).run
	}
	requests := s.proxy.Watch(s.delay, func() {
		if step.before != "" {
			s.run(s.expand(step.before))
		}
		measured = step.run(s, s.expand(step.line))
	})
	if *trace {
		fmt.Println(step.title())
	}
	measured.requests, measured.roundTrips = len(requests), link.RoundTrips(requests, *trace)
	return measured
}

func (s *site) run(args []string) sample { return s.runAs(s.user, args) }

func (s *site) runAs(u *testenv.User, args []string) sample {
	cmd, began := u.Prepare(u.Binary, args...), time.Now()
	output, err := cmd.CombinedOutput()
	wall := time.Since(began)
	require.NoError(s.b, err, "%s mode: %s\n%s", s.mode, strings.Join(args, " "), output)
	return sample{wall: wall, processor: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}
}

// runWithNodes runs a command that starts a mover in the lab's cluster, as the site's own has no nodes.
func (s *site) runWithNodes(args []string) sample {
	lab := testenv.Shared(s.b)
	return s.runAs(s.user.WithImage().With("KUBECONFIG="+lab.Kubeconfig, "COFFERDAM_NAMESPACE="+lab.NamespaceName(s.b)), args)
}

// addBackups gives the repository a history. It does so in this process, which spares deriving the key for each.
func (s *site) addBackups() {
	ctx, dir := s.b.Context(), s.b.TempDir()
	require.NoError(s.b, gendata.Small(1).Write(dir))
	location, err := repository.ParseLocation(s.variables["REPO"])
	require.NoError(s.b, err)
	repo, err := repository.Open(ctx, repository.Config{
		Location: location, Password: key,
		Credentials: repository.Credentials{S3: repository.S3Credentials{AccessKeyID: s.bucket.AccessKey, SecretAccessKey: s.bucket.SecretKey}},
	})
	require.NoError(s.b, err)
	for i := range s.input.backups {
		old := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("old-", i)}}
		_, err := backup.Files(ctx, run.Env{Repo: repo, ClusterName: "default"}, old, dir)
		require.NoError(s.b, err)
	}
	require.NoError(s.b, repo.Close(ctx))
}

func (s *site) addLocation() {
	ctx, client := s.b.Context(), s.user.Client
	require.NoError(s.b, mover.EnsureNamespace(ctx, client, s.home))
	_, err := client.CoreV1().Secrets(s.home).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "store"},
		StringData: map[string]string{"key": key, "other": key, "cloud": s.credentials()},
	}, metav1.CreateOptions{})
	require.NoError(s.b, err)
	location, err := s.user.Prepare(s.user.Binary,
		s.expand("backup-location create default --default --encryption-key store=key --credential store=cloud -o yaml --repo $REPO")...).Output()
	require.NoError(s.b, err)
	s.user.Kubectl(s.b, string(location), "create", "--validate=false", "-f", "-")
}

// startOperator returns once the location counts its backups.
func (s *site) startOperator(args []string) sample {
	u, began := s.user.With(s.bucket.Env()...), time.Now()
	s.operator = u.Prepare(u.Binary, args...)
	require.NoError(s.b, s.operator.Start())
	locations := u.Dynamic.Resource(v1alpha1.GroupVersion.WithResource("backupstoragelocations")).Namespace(s.home)
	require.Eventually(s.b, func() bool {
		location, err := locations.Get(s.b.Context(), "default", metav1.GetOptions{})
		if err != nil {
			return false
		}
		backups, _, _ := unstructured.NestedInt64(location.Object, "status", "backups")
		return backups > int64(s.input.backups)
	}, 3*time.Minute, 20*time.Millisecond, "the operator lists no backups")
	return sample{wall: time.Since(began)}
}

func (s *site) stopOperator() {
	if s.operator != nil && s.operator.Process != nil {
		_ = s.operator.Process.Kill() // It may have ended.
		_ = s.operator.Wait()
	}
}
