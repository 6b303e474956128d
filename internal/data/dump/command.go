package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/exec"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/kube"
)

// endMark follows what a command in a shell has printed, once it has succeeded. A container
// runtime can lose the end of the output, and still report success.
const endMark = "\ncofferdam: the command succeeded\n"

// exitMark follows all else once a load has exited, whatever its status.
const exitMark = "\ncofferdam: the command has exited\n"

type command struct {
	words []string
	// marked says that its output ends in endMark.
	marked bool
}

func inShell(code string) command {
	return command{words: []string{"sh", "-c", `sh -ec "$1" && printf %s "$2"`, "sh", code, endMark}, marked: true}
}

// markedIn has the container's shell start a program and mark the end of its output, if there is a shell.
func (c command) markedIn(ctx context.Context, cluster *kube.Cluster, pod *corev1.Pod, container string) command {
	if c.marked {
		return c
	}
	if _, err := inShell(":").run(ctx, cluster, pod, container, nil, io.Discard); err != nil {
		return c
	}
	// With exec, no builtin takes the program's place.
	const code = `mark=$1; shift
command -v "$1" >/dev/null || { echo "the container cannot start the command: its program was not found" >&2; exit 127; }
(exec "$@") && printf %s "$mark"`
	return command{words: append([]string{"sh", "-c", code, "sh", endMark}, c.words...), marked: true}
}

// draining has the shell print exitMark after the command, and then discard the input that is on its way.
// containerd may never report the end of a command that leaves input unread, as a load does that fails.
func (c command) draining() command {
	if c.marked {
		const code = `mark=$1; shift; "$@"; status=$?; printf %s "$mark"; cat >/dev/null 2>&1; exit $status`
		c.words = append([]string{"sh", "-c", code, "sh", exitMark}, c.words...)
	}
	return c
}

// run returns the end of what the command wrote to standard error. An error has that too.
func (c command) run(ctx context.Context, cluster *kube.Cluster, pod *corev1.Pod, container string, in io.Reader, out io.Writer) (string, error) {
	// An exec goes by name.
	switch live, err := cluster.Typed.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{}); {
	case err != nil:
		return "", fmt.Errorf("look up the pod: %w", err)
	case live.UID != pod.UID:
		return "", errors.New("the pod was replaced")
	case statusOf(live, container).State.Running == nil:
		return "", fmt.Errorf("container %s is not running", container)
	}
	var stderr hook.Tail
	// client-go would log the end of every stream as an error.
	err := cluster.ExecStreams(klog.NewContext(ctx, klog.Logger{}), pod.Namespace, pod.Name, container, c.words, kube.Streams{In: in, Out: out, Err: &stderr})
	if err == nil {
		return stderr.String(), nil
	}
	if exit := exec.ExitError(nil); errors.As(err, &exit) {
		err = exitError(exit.ExitStatus())
	} else if _, cause, found := strings.Cut(err.Error(), "unable to start container process: "); found {
		err = fmt.Errorf("container %s cannot start the command: %s", container, strings.TrimSuffix(cause, ": unknown"))
	}
	if said := stderr.String(); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return "", err
}

type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func statusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}
