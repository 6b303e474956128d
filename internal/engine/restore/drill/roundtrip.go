package drill

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Verdict is how one step of a round trip went.
type Verdict string

// A step is NotTried if the class does not offer it, or an earlier step failed.
const (
	Works    Verdict = "Works"
	Fails    Verdict = "Fails"
	NotTried Verdict = "NotTried"
)

// Trip is the round trip of one StorageClass.
type Trip struct {
	Class     string  `json:"storageClass"`
	Provision Verdict `json:"provision"`
	LiveCopy  Verdict `json:"liveCopy"`
	Snapshot  Verdict `json:"snapshot"`
	Restore   Verdict `json:"restore"`
	// Message says why the first step failed that did, or why none was tried.
	Message string `json:"message,omitempty"`

	claim string
}

// Failed reports whether any step did.
func (t Trip) Failed() bool {
	return slices.Contains([]Verdict{t.Provision, t.LiveCopy, t.Snapshot, t.Restore}, Fails)
}

// note records a try of a step. One that has failed stays so.
func (t *Trip) note(step *Verdict, err error) {
	switch {
	case err != nil:
		*step, t.Message = Fails, cmp.Or(t.Message, err.Error())
	case *step != Fails:
		*step = Works
	}
}

// roundTrip is the trips of some classes, which share a scratch namespace and a repository.
type roundTrip struct {
	env       run.Env
	dataPath  v1alpha1.DataPath
	namespace string
	trips     []Trip
}

// RoundTrip has a pod write to a new claim of each class, backs those up live and by snapshot, and drills each backup.
// It uses a repository of its own, in a temporary directory. wait bounds the start of a pod.
func RoundTrip(ctx context.Context, env run.Env, classes []storagev1.StorageClass, dataPath v1alpha1.DataPath, wait time.Duration) (trips []Trip, litter []string, err error) {
	dir, err := os.MkdirTemp("", "cofferdam-round-trip")
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if env.Repo, err = newRepository(ctx, dir); err != nil {
		return nil, nil, err
	}
	defer func() { _ = env.Repo.Close(ctx) }() // it is thrown away

	s := newScratch(env)
	s.lease = env.NewLease(repository.Run{Kind: v1alpha1.RestoreKind, Name: s.restore().Name, UID: string(s.restore().UID)})
	namespaces := s.mapping([]string{"samples"})
	r := &roundTrip{env: env, dataPath: dataPath, namespace: namespaces["samples"]}
	_, spared, err := s.use(ctx, namespaces, nil, func(ctx context.Context) (*v1alpha1.Report, error) {
		r.trips = r.startSamples(ctx, classes, wait)
		for _, snapshots := range []bool{false, true} {
			litter = append(litter, r.backUpAndDrill(ctx, snapshots)...)
		}
		return nil, ctx.Err()
	})
	return r.trips, append(litter, spared...), err
}

func newRepository(ctx context.Context, dir string) (*repository.Repository, error) {
	location, err := repository.ParseLocation(dir)
	if err != nil {
		return nil, err
	}
	config := repository.Config{Location: location, Password: rand.Text()}
	if err := repository.Init(ctx, config); err != nil {
		return nil, err
	}
	return repository.Open(ctx, config)
}

// backUpAndDrill takes the samples by one method, and restores those that it got.
func (r *roundTrip) backUpAndDrill(ctx context.Context, snapshots bool) (litter []string) {
	trips := map[string]*Trip{}
	for i := range r.trips {
		if trip := &r.trips[i]; trip.Provision == Works {
			trips[trip.claim] = trip
		}
	}
	b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "round-trip-" + strings.ToLower(rand.Text()[:8])}}
	b.Spec.IncludedNamespaces, b.Spec.SnapshotVolumes, b.Spec.DataPath = []string{r.namespace}, &snapshots, r.dataPath
	chosen := slices.Sorted(maps.Keys(trips))
	if snapshots && len(chosen) > 0 {
		chosen = r.withSnapshots(ctx, b.DeepCopy(), chosen)
	}
	if len(chosen) == 0 {
		return nil
	}
	b.Spec.LabelSelector = selectSamples(chosen)
	report, err := backup.Run(ctx, r.env, b)
	var captured []string
	for _, claim := range chosen {
		trip, failure := trips[claim], failureOf(claim, report, err)
		step := &trip.LiveCopy
		if snapshots {
			step = &trip.Snapshot
		}
		if trip.note(step, failure); failure == nil {
			captured = append(captured, claim)
		}
	}
	if len(captured) == 0 {
		return nil
	}
	result, err := Run(ctx, r.env, b.Name, Options{Selection: v1alpha1.Selection{LabelSelector: selectSamples(captured)}, DataPath: r.dataPath})
	for _, claim := range captured {
		trips[claim].note(&trips[claim].Restore, failureOf(claim, result.Report, err))
	}
	return result.Litter
}

func selectSamples(claims []string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: sampleLabel, Operator: metav1.LabelSelectorOpIn, Values: claims}}}
}

// withSnapshots returns those of claims that a backup would take snapshots of.
func (r *roundTrip) withSnapshots(ctx context.Context, b *v1alpha1.Backup, claims []string) []string {
	b.Spec.LabelSelector = selectSamples(claims)
	report, err := backup.Preview(ctx, r.env, b)
	if err != nil {
		return claims // the backup will report it
	}
	return slices.DeleteFunc(claims, func(claim string) bool {
		return !slices.ContainsFunc(report.Volumes, func(v v1alpha1.VolumeResult) bool {
			return v.Claim == claim && v.Method == v1alpha1.VolumeMethodSnapshotCopy
		})
	})
}

// failureOf returns why a run did not move a claim's whole sample.
func failureOf(claim string, report *v1alpha1.Report, runErr error) error {
	if report == nil {
		return runErr
	}
	i := slices.IndexFunc(report.Volumes, func(v v1alpha1.VolumeResult) bool { return v.Claim == claim })
	if i < 0 {
		return cmp.Or(runErr, errors.New("the run passed over its claim"))
	}
	switch v := report.Volumes[i]; {
	case v.Outcome == v1alpha1.OutcomeFailed || v.Outcome == v1alpha1.OutcomeSkipped:
		return errors.New(v.Message)
	case v.Bytes != agent.SampleBytes:
		return fmt.Errorf("%d of the sample's %d bytes arrived", v.Bytes, agent.SampleBytes)
	}
	return nil
}
