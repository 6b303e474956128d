package dump

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Order asks for one pod's dump.
type Order struct {
	Recipe

	Pod    *corev1.Pod
	Source repository.Source
	Run    repository.Run
	// Silence is how long the command may print nothing.
	Silence time.Duration
	// Progress is told how many bytes have come.
	Progress func(int64)
}

// Taken is a whole dump in the repository.
type Taken struct {
	Snapshot          repository.SnapshotID
	Bytes, MovedBytes int64
	// Caveat says why it may not be whole and of one instant, if there is a doubt.
	Caveat string
}

// Take saves a snapshot only if the command succeeded and all of its output has arrived.
func Take(ctx context.Context, cluster *kube.Cluster, repo *repository.Repository, o Order) (Taken, error) {
	store, err := newWriter(ctx, repo, o)
	if err != nil {
		return Taken{}, err
	}
	defer store.close()

	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(o.Silence, func() { cancel(fmt.Errorf("the command printed nothing for %s, and may still be running", o.Silence)) })
	defer watchdog.Stop()
	var received int64
	out := &holdBack{to: store, wrote: func(n int) {
		watchdog.Reset(o.Silence)
		received += int64(n)
		o.Progress(received)
	}}
	o.command = o.command.markedIn(running, cluster, o.Pod, o.Container)
	said, err := o.command.run(running, cluster, o.Pod, o.Container, nil, out)
	if err != nil {
		return Taken{}, err
	}
	tail, err := o.checkEnd(out.held)
	if err != nil {
		return Taken{}, err
	}
	if _, err := store.Write(tail); err != nil {
		return Taken{}, err
	}
	var taken Taken
	if !o.command.marked {
		taken.Caveat = "no sh could be run in the container to mark the end of the dump, so it may be cut short"
	}
	if o.Database != "" {
		o.Oplog = strings.Contains(said, hasOplog)
		for sign, caveat := range caveats {
			if strings.Contains(said, sign) {
				taken.Caveat = caveat
			}
		}
	}
	if taken.Snapshot, err = store.save(o.Recipe); err != nil {
		return Taken{}, fmt.Errorf("store the dump: %w", err)
	}
	taken.Bytes, taken.MovedBytes = store.size, store.repo.UploadedBytes()
	return taken, nil
}

// checkEnd takes the last bytes of the command's output, and returns those that belong to the dump.
func (r Recipe) checkEnd(tail []byte) ([]byte, error) {
	whole := true
	if r.command.marked {
		tail, whole = bytes.CutSuffix(tail, []byte(endMark))
	}
	switch b, isBuiltIn := builtIns[r.Database]; {
	case !whole:
		return nil, errors.New("the end of the command's output did not arrive")
	case len(tail) == 0:
		return nil, errors.New("the command printed nothing")
	case isBuiltIn:
		if tail, whole = b.ending(tail); !whole {
			return nil, fmt.Errorf("it does not end as a whole dump of %s does", r.Database)
		}
	}
	return tail, nil
}

// holdBack passes on all but the last bytes, which have to be checked first.
type holdBack struct {
	to    io.Writer
	held  []byte
	wrote func(n int)
}

func (h *holdBack) Write(data []byte) (int, error) {
	const keep = 512
	h.held = append(h.held, data...)
	if extra := len(h.held) - keep; extra > 0 {
		if _, err := h.to.Write(h.held[:extra]); err != nil {
			return 0, err
		}
		h.held = h.held[:copy(h.held, h.held[extra:])]
	}
	h.wrote(len(data))
	return len(data), nil
}
