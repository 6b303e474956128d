package localstorage

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
)

// A probe is one of the provisioners, in a process of its own so that its memory can be told apart.
const probeVariable = "COFFERDAM_BENCH_PROBE"

// instance describes one provisioner, which runs over the real driver.
type instance struct {
	Kubeconfig, Node, Directory string
	Filtered                    bool
}

// traffic counts what one provisioner receives from its lists and watches.
type traffic struct{ volumeEvents, volumeBytes, claimEvents, claimBytes atomic.Int64 }

func (i instance) run(ctx context.Context, counts *traffic) error {
	cluster, err := kube.Connect(kube.Options{Kubeconfig: i.Kubeconfig})
	if err != nil {
		return err
	}
	config := localvolume.NodeConfig{REST: cluster.REST, DriverName: driverName, Node: i.Node, Namespace: namespace, Directory: i.Directory}
	config.REST.Dial = (&net.Dialer{}).DialContext // a connection of its own
	config.REST.Wrap(func(next http.RoundTripper) http.RoundTripper { return tap{next, i.Filtered, counts} })
	storage, err := localvolume.OpenDriver(config, "/no/kubelet", "")
	if err != nil {
		return err
	}
	config.Storage = storage
	return errors.Join(localvolume.RunNode(ctx, config), storage.Close())
}

// tap counts traffic. Unfiltered, it takes the selector off, and the node drops foreign claims and volumes itself.
type tap struct {
	next     http.RoundTripper
	filtered bool
	counts   *traffic
}

func (t tap) RoundTrip(request *http.Request) (*http.Response, error) {
	body := &countedBody{}
	switch resource := path.Base(request.URL.Path); {
	case request.Method == http.MethodGet && resource == "persistentvolumes":
		body.events, body.bytes = &t.counts.volumeEvents, &t.counts.volumeBytes
	case request.Method == http.MethodGet && resource == "persistentvolumeclaims":
		body.events, body.bytes = &t.counts.claimEvents, &t.counts.claimBytes
	default:
		return t.next.RoundTrip(request)
	}
	if !t.filtered {
		request = request.Clone(request.Context())
		query := request.URL.Query()
		query.Del("labelSelector")
		request.URL.RawQuery = query.Encode()
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		body.ReadCloser, body.framed = response.Body, response.Header.Get("Content-Type") == apiruntime.ContentTypeProtobuf+";stream=watch"
		response.Body = body
	}
	return response, err
}

// countedBody counts bytes and, in a watch, the length-prefixed frames that are its events.
type countedBody struct {
	io.ReadCloser

	events, bytes *atomic.Int64
	framed        bool
	prefix        []byte
	left          int
}

func (b *countedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.bytes.Add(int64(n))
	for data := buffer[:n]; b.framed && len(data) > 0; {
		if skip := min(b.left, len(data)); skip > 0 {
			b.left, data = b.left-skip, data[skip:]
			continue
		}
		if b.prefix, data = append(b.prefix, data[0]), data[1:]; len(b.prefix) == 4 {
			b.left, b.prefix = int(binary.BigEndian.Uint32(b.prefix)), b.prefix[:0]
			b.events.Add(1)
		}
	}
	return n, err
}

// reading is a probe's state, with the counts since it started.
type reading struct {
	VolumeEvents, VolumeBytes, ClaimEvents, ClaimBytes int64
	LiveHeap, PeakResident                             int64
	CPU                                                time.Duration
}

// runProbe answers each line of its input with a reading.
func runProbe(settings string) error {
	var i instance
	if err := json.Unmarshal([]byte(settings), &i); err != nil {
		return err
	}
	var counts traffic
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- i.run(ctx, &counts) }()
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		now, err := counts.read()
		if err := errors.Join(err, json.NewEncoder(os.Stdout).Encode(now)); err != nil {
			return err
		}
	}
	cancel()
	return <-result
}

func (t *traffic) read() (reading, error) {
	var usage syscall.Rusage
	status, err := os.ReadFile("/proc/self/status")
	if err := errors.Join(err, syscall.Getrusage(syscall.RUSAGE_SELF, &usage)); err != nil {
		return reading{}, err
	}
	peakKiB, err := strconv.ParseInt(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 10, 64)
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return reading{
		VolumeEvents: t.volumeEvents.Load(), VolumeBytes: t.volumeBytes.Load(), ClaimEvents: t.claimEvents.Load(), ClaimBytes: t.claimBytes.Load(),
		LiveHeap: int64(memory.HeapAlloc), PeakResident: peakKiB << 10, CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()),
	}, err
}

func startProbe(b *testing.B, i instance) (read func() reading) {
	settings, err := json.Marshal(i)
	require.NoError(b, err)
	self, err := os.Executable()
	require.NoError(b, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = []string{probeVariable + "=" + string(settings)}, os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(b, err)
	output, err := cmd.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { require.NoError(b, errors.Join(input.Close(), cmd.Wait())) })
	answers := json.NewDecoder(output)
	return func() (now reading) {
		_, err := io.WriteString(input, "\n")
		require.NoError(b, errors.Join(err, answers.Decode(&now)))
		return now
	}
}
