package hook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/exec"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

const (
	// outputLimit is how much is kept of the end of a command's output.
	outputLimit    = 2048
	requestTimeout = 10 * time.Second
	// interruptGrace lets a command that is nearly done finish, so that its undoing comes after it.
	interruptGrace = 2 * time.Second
)

// errGone means that the pod has ended, or that another has taken its name.
var errGone = errors.New("the pod is gone")

// Executor runs hooks. It is safe for concurrent use, and must be closed.
type Executor struct {
	// cluster looks pods up, and commands runs the hooks in them.
	cluster, commands *kube.Cluster
	log               *slog.Logger
	// streams outlives the callers' contexts: Kubernetes cannot stop a command, so all that
	// can be done with one that overruns is to learn when it ends.
	streams context.Context
	hangUp  context.CancelFunc
}

// NewExecutor returns an Executor that logs each hook with the end of its output.
func NewExecutor(ctx context.Context, cluster *kube.Cluster, log *slog.Logger) *Executor {
	// client-go would log the end of every stream as an error.
	streams, hangUp := context.WithCancel(klog.NewContext(context.WithoutCancel(ctx), klog.Logger{}))
	return &Executor{cluster: cluster, commands: cluster, log: log, streams: streams, hangUp: hangUp}
}

// Close stops listening to the commands that overran.
func (e *Executor) Close() { e.hangUp() }

// Run runs one hook in a pod, unless another pod has taken its name.
func (e *Executor) Run(ctx context.Context, pod Pod, h Hook) v1alpha1.HookResult {
	return e.try(ctx, pod, h).HookResult
}

// attempt is one try at running a hook.
type attempt struct {
	v1alpha1.HookResult

	// sent says that the command may have started.
	sent bool
	// retry says that it failed for a cause that may pass, and not by the command's own doing.
	retry bool
	// containerID changes when the container restarts.
	containerID string
	// overrun, if not nil, is closed when a command that was given up on ends. One that was cut
	// off is taken to end within its timeout.
	overrun <-chan struct{}
}

func (a attempt) mayBeRunning() bool {
	select {
	case <-a.overrun:
		return false
	default:
		return a.overrun != nil
	}
}

func (e *Executor) try(ctx context.Context, pod Pod, h Hook) attempt {
	began := time.Now()
	var a attempt
	var output Tail
	err := e.send(ctx, pod, h, &a, &output)
	a.HookResult = h.Result(pod, v1alpha1.OutcomeRan, "")
	a.Duration = metav1.Duration{Duration: time.Since(began).Round(time.Millisecond)}
	text := output.String()
	if err != nil {
		a.Outcome, a.Message = v1alpha1.OutcomeFailed, printable(err.Error())
		if text != "" {
			a.Message += ": " + text
		}
	}
	e.log.Info("hook", "stage", h.Stage, "pod", pod.String(), "container", h.Container, "outcome", a.Outcome, "duration", a.Duration.Duration, "output", text)
	return a
}

func (e *Executor) send(ctx context.Context, pod Pod, h Hook, a *attempt, output *Tail) error {
	if h.Fault != nil {
		return h.Fault
	}
	live, err := e.lookUp(ctx, pod)
	if err != nil {
		a.retry = !errors.Is(err, errGone)
		return err
	}
	if err := h.CheckContainer(live); err != nil {
		return err
	}
	status := h.Status(live)
	if a.containerID = status.ContainerID; status.State.Running == nil {
		a.retry = true
		return fmt.Errorf("container %s is not running", h.Container)
	}
	a.sent = true
	hungUp, ended := make(chan struct{}), make(chan struct{})
	var streamErr error
	go func() {
		defer close(ended)
		streamErr = e.commands.Exec(e.streams, pod.Namespace, pod.Name, h.Container, h.Command, output)
		close(hungUp)
		if errors.Is(streamErr, kube.ErrExecDisconnected) {
			_ = kube.Sleep(e.streams, h.Timeout)
		}
	}()
	if err = awaitEnd(ctx, hungUp, h.Timeout); err == nil {
		if a.retry, err = explain(streamErr, h); !errors.Is(err, kube.ErrExecDisconnected) {
			// The guard would try again with rights of its own what the author was refused.
			a.retry = a.retry && (e.commands == e.cluster || !apierrors.IsForbidden(streamErr))
			return err
		}
	}
	a.overrun = ended
	return fmt.Errorf("%w, and may still be running", err)
}

func (e *Executor) lookUp(ctx context.Context, pod Pod) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	live, err := e.cluster.Typed.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && (live.UID != pod.UID || podindex.Finished(live)):
		return nil, errGone
	case err != nil:
		return nil, fmt.Errorf("look up the pod: %w", err)
	}
	return live, nil
}

func awaitEnd(ctx context.Context, ended <-chan struct{}, timeout time.Duration) error {
	select {
	case <-ended:
		return nil
	case <-time.After(timeout):
		return fmt.Errorf("it did not end within its timeout of %s", timeout)
	case <-ctx.Done():
	}
	select {
	case <-ended:
		return nil
	case <-time.After(interruptGrace):
		return fmt.Errorf("it was given up on (%w)", context.Cause(ctx))
	}
}

// explain tells a command's own failure from that of the way to it.
func explain(err error, h Hook) (retry bool, _ error) {
	var exit exec.ExitError
	switch {
	case err == nil:
		return false, nil
	case errors.Is(err, kube.ErrExecDisconnected):
		return true, err
	case errors.As(err, &exit):
		return false, fmt.Errorf("exit status %d", exit.ExitStatus())
	case !strings.Contains(err.Error(), "error executing command in container"):
		return true, fmt.Errorf("exec into the pod: %w", err)
	case len(h.Command) == 1 && strings.ContainsFunc(h.Command[0], unicode.IsSpace):
		return false, errors.New(`the whole command was taken for the name of a program, since no shell is added: write it as ["sh", "-c", "..."]`)
	}
	// Each layer between here and the container has put its own words in front.
	if _, cause, found := strings.Cut(err.Error(), "unable to start container process: "); found {
		return false, fmt.Errorf("container %s cannot start the command: %s", h.Container, strings.TrimSuffix(cause, ": unknown"))
	}
	return false, err
}

// Tail keeps the end of what is written to it, from any goroutine.
type Tail struct {
	mu   sync.Mutex
	text []byte
	cut  bool
}

func (t *Tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	if extra := len(t.text) - outputLimit; extra > 0 {
		t.text, t.cut = t.text[:copy(t.text, t.text[extra:])], true
	}
	return len(data), nil
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cut {
		return "…" + printable(string(t.text))
	}
	return printable(string(t.text))
}

// printable puts text from a pod on one line that is safe for a terminal.
func printable(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) }), " ")
}
