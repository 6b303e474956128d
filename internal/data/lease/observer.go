package lease

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Timeout is the silence after which a run is taken for dead.
const Timeout = 15 * time.Second

const pollInterval = 500 * time.Millisecond

// Ref names a Lease. With a Holder it stands for that one process, and without for whichever works on the run.
type Ref struct{ Namespace, Name, Holder string }

// Of names a run's Lease, whoever holds it.
func Of(namespace string, run repository.Run) Ref {
	return Ref{Namespace: namespace, Name: "cofferdam-run-" + RunID(run)}
}

// String is the form in which a run's objects name its Lease.
func (r Ref) String() string { return r.Namespace + "/" + r.Name + "/" + r.Holder }

// ParseRef undoes String. Any other text gives the zero Ref, whose run has Ended.
func ParseRef(text string) Ref {
	if parts := strings.Split(text, "/"); len(parts) == 3 {
		return Ref{parts[0], parts[1], parts[2]}
	}
	return Ref{}
}

// State is what an Observer knows of a run.
type State int

const (
	// Unknown means that the Lease has not been watched for long enough.
	Unknown State = iota
	// Alive means that the Lease was renewed since the last look.
	Alive
	// Expired means that the Lease was not renewed for Timeout, or was seized.
	Expired
	// Ended means that the Lease is gone, or has passed from the holder in question to another.
	Ended
)

// Dead reports whether what the run left may be cleaned up.
func (s State) Dead() bool { return s == Expired || s == Ended }

// Observer judges whether a run is alive. It times the run's silence by this process's clock, and
// believes no time that the run wrote, so a wrong clock cannot condemn a run that lives.
type Observer struct {
	Client kubernetes.Interface

	ref     Ref
	version string
	looked  time.Time
	silence time.Duration
}

// Look reads a Lease once. Call it about every second. Another ref starts the observation anew.
func (o *Observer) Look(ctx context.Context, ref Ref) (State, error) {
	if ref.Namespace == "" || ref.Name == "" {
		return Ended, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, err := o.Client.CoordinationV1().Leases(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Ended, nil
	}
	if err != nil {
		return Unknown, err
	}
	last := *o
	o.ref, o.version, o.looked, o.silence = ref, object.ResourceVersion, time.Now(), 0
	switch holder := (Record{object}).holder(); {
	case holder == "":
		return Expired, nil
	case ref.Holder != "" && ref.Holder != holder:
		return Ended, nil
	case ref != last.ref:
		return Unknown, nil
	case o.version != last.version:
		return Alive, nil
	}
	// A long gap between looks counts for little: while the API server is away, the run cannot renew either.
	if o.silence = last.silence + min(o.looked.Sub(last.looked), renewInterval); o.silence > Timeout {
		return Expired, nil
	}
	return Unknown, nil
}

// Judge watches a Lease until its state is known, which takes up to Timeout.
func Judge(ctx context.Context, client kubernetes.Interface, ref Ref) (State, error) {
	for observer := (Observer{Client: client}); ; {
		if state, err := observer.Look(ctx, ref); state != Unknown || err != nil {
			return state, err
		}
		if err := kube.Sleep(ctx, pollInterval); err != nil {
			return Unknown, err
		}
	}
}
