package mover

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	proxyCommand = "proxy"
	proxyPort    = 9000
	// faultFile, in the proxy's pod, holds the HTTP status with which to answer every request.
	faultFile = "/tmp/fault"
)

// serveFaults runs in a pod, between movers and their bucket.
func serveFaults(endpoint string) error {
	target, err := url.Parse(endpoint)
	if err != nil {
		return err
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	return http.ListenAndServe(fmt.Sprintf(":%d", proxyPort), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var status int
		fault, _ := os.ReadFile(faultFile)
		if _, err := fmt.Sscan(string(fault), &status); err != nil {
			forward.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(status)
	}))
}

// useProxy returns a function that makes the bucket answer pods with a status, or properly for "".
func (f *fixture) useProxy() func(status string) {
	pod := testenv.IdlePod(f.namespace, "proxy")
	container := &pod.Spec.Containers[0]
	container.Image, container.Command, container.Args = f.config.Image, nil, []string{proxyCommand, f.config.PodEndpoint}
	pod = f.startPod(pod)
	f.config.PodEndpoint = fmt.Sprintf("http://%s:%d", pod.Status.PodIP, proxyPort)
	return func(status string) { f.InPod(f.t, pod, "sh", "-c", `echo "$0" >"$1"`, status, faultFile) }
}

func TestMoversOutliveAnOutageOfTheBucket(t *testing.T) {
	// Longer than a repository that is not open yet waits for its first answer.
	const outage = 12 * time.Second
	f := newFixture(t)
	f.useBucket()
	f.slowDown()
	answer := f.useProxy()
	early, late := f.filledClaim("early", bigFile), f.filledClaim("late", "touch file")
	runner, count := f.start(), f.countMovers()
	waitEarly := f.backUp(t.Context(), runner, early)
	f.awaitMoving()
	require.Eventually(t, runner.proven.Load, 2*time.Minute, 100*time.Millisecond)
	answer("503")
	waitLate := f.backUp(t.Context(), runner, late)
	f.awaitMoving()
	time.Sleep(outage)
	answer("")
	f.succeeded(waitEarly())
	f.succeeded(waitLate())
	require.Equal(t, 2, count().total)
}

// useTemporaryCredentials opens the repository again, as a process with a cloud identity would.
func (f *fixture) useTemporaryCredentials(bucket *testenv.Bucket) {
	role, err := credentials.NewSTSAssumeRole(bucket.Endpoint, credentials.STSAssumeRoleOptions{AccessKey: bucket.AccessKey, SecretKey: bucket.SecretKey})
	require.NoError(f.t, err)
	given, err := role.GetWithContext(nil)
	require.NoError(f.t, err)
	config := f.config.Repo.Config()
	config.Credentials.S3 = repository.S3Credentials{AccessKeyID: given.AccessKeyID, SecretAccessKey: given.SecretAccessKey, SessionToken: given.SessionToken}
	f.config.Repo = repositorytest.Open(f.t, config)
}

func TestMoverWhoseCredentialsLapseIsFollowedByAnother(t *testing.T) {
	f := newFixture(t)
	f.useTemporaryCredentials(f.useBucket())
	f.slowDown()
	answer := f.useProxy()
	runner := f.start()
	wait := f.backUp(t.Context(), runner, f.filledClaim("data", bigFile))
	first := f.openedMover()
	answer("403")
	testenv.Eventually(t, func() error {
		if now := runner.movers.current(first); !hasEnded(now) {
			return errors.New("the first mover is still running")
		}
		return nil
	})
	answer("")
	require.EqualValues(t, 6_000_000, f.succeeded(wait()).Bytes)
}

func TestLapsesAfterLongWorkAreNotCountedAndOtherFaultsBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var starts []time.Duration
		began := time.Now()
		_, err := retry(context.Background(), slog.New(slog.DiscardHandler), func() (struct{}, error) {
			if starts = append(starts, time.Since(began)); len(starts) > 10 {
				return struct{}{}, transientError{errCredentialsExpired}
			}
			time.Sleep(time.Hour)
			began = time.Now()
			return struct{}{}, transientError{errCredentialsExpired}
		})
		require.ErrorContains(t, err, "gave up after 4 attempts")
		require.Len(t, starts, 10+maxAttempts)
		require.IsIncreasing(t, []time.Duration{starts[11] - starts[10], starts[12] - starts[11], starts[13] - starts[12]})
	})
}

// identityWebhook stands in for a cloud's: while it is on, the Jobs that use the ServiceAccount get credentials.
type identityWebhook struct {
	next   http.RoundTripper
	bucket *testenv.Bucket
	on     *atomic.Bool
}

func (h identityWebhook) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodPost || !strings.HasSuffix(request.URL.Path, "/jobs") {
		return h.next.RoundTrip(request)
	}
	var job batchv1.Job
	if err := json.NewDecoder(request.Body).Decode(&job); err != nil {
		return nil, err
	}
	pod := &job.Spec.Template.Spec
	pod.Containers[0].Env = append(pod.Containers[0].Env, corev1.EnvVar{Name: "AWS_EC2_METADATA_DISABLED", Value: "true"})
	if h.on.Load() && pod.ServiceAccountName == ServiceAccount {
		pod.Containers[0].Env = append(pod.Containers[0].Env,
			corev1.EnvVar{Name: "AWS_ACCESS_KEY_ID", Value: h.bucket.AccessKey}, corev1.EnvVar{Name: "AWS_SECRET_ACCESS_KEY", Value: h.bucket.SecretKey})
	}
	body, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Body, request.GetBody, request.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
	return h.next.RoundTrip(request)
}

func TestMoversSignInWithTheirServiceAccountIfTheyCan(t *testing.T) {
	f := newFixture(t)
	bucket := f.useBucket()
	f.useTemporaryCredentials(bucket)
	f.slowDown()
	var trusted atomic.Bool
	f.config.REST = rest.CopyConfig(f.config.REST)
	f.config.REST.ContentType = "application/json"
	f.config.REST.Wrap(func(next http.RoundTripper) http.RoundTripper { return identityWebhook{next, bucket, &trusted} })
	require.NoError(t, EnsureNamespace(t.Context(), f.Client, f.config.Namespace))
	_, err := f.Client.CoreV1().ServiceAccounts(f.config.Namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
		Name: ServiceAccount, Annotations: map[string]string{PodLabelsAnnotation: `{"team": "storage", "` + mark.Component + `": "other"}`},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	runner, count := f.start(), f.countMovers()

	trusted.Store(true)
	wait := f.backUp(t.Context(), runner, f.filledClaim("data", bigFile))
	f.awaitMoving()
	mover := f.moverPod()
	require.Equal(t, ServiceAccount, mover.Spec.ServiceAccountName)
	require.Equal(t, "storage", mover.Labels["team"])
	require.Len(t, mover.Spec.Volumes, 2, "no API token")
	var task agent.Task
	require.NoError(t, json.Unmarshal([]byte(f.InPod(t, mover, "cat", agent.TaskDir+"/"+agent.TaskFile)), &task))
	require.Zero(t, task.Repository.Credentials)
	f.succeeded(wait())

	trusted.Store(false)
	require.NoError(t, runner.Probe(t.Context()))
	require.Equal(t, 3, count().total, "the backup, a probe that cannot sign in, and one that is handed credentials")
}
