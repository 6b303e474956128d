package dumps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/dump"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	defaultStartTimeout = 10 * time.Minute
	defaultLoadSilence  = time.Hour
	loadedEarlier       = "an earlier attempt has loaded it"
	// The states in a transform.DumpLoadAnnotation.
	begun, done = "begun", "done"
)

var errNoWorkload = errors.New("the cluster has no database to load it into")

// perform gives a dump its outcome. It returns only an error that ends the restore.
func (l *Loader) perform(ctx context.Context, d *load) error {
	switch {
	case l.Drill:
		if l.check(ctx, d) {
			d.set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotRequested, "it was read whole, and not loaded, since a drill starts no workload")
		}
		for _, v := range d.volumes {
			v.Result.Warnings = append(v.Result.Warnings, "a real restore loads a dump in place of its database's files, which only a restore into another namespace tries")
		}
	case !l.mayLoad(d):
	case l.DryRun:
		d.set(v1alpha1.OutcomeLoaded, "", "it would replace what the database holds")
	case l.check(ctx, d):
		if err := l.WaitFor(ctx, "loading the dump of "+d.result.String(), func(ctx context.Context) error { return l.load(ctx, d) }); err != nil && ctx.Err() == nil {
			d.fail("%v; `cofferdam backup extract %s %s %s %s FILE` gets the dump", err, l.BackupName(), option.Dump, d.saved, option.To)
		}
	}
	return context.Cause(ctx)
}

// mayLoad gives its outcome to a dump whose database cannot start, or has data that nobody has asked to replace.
func (l *Loader) mayLoad(d *load) bool {
	for _, v := range d.volumes {
		v.AwaitsDump = v.AwaitsDump || l.DryRun && v.FromDump && v.Result.Outcome == v1alpha1.OutcomeFilled
		if v.Result.Outcome == v1alpha1.OutcomeFailed {
			d.fail("it was not loaded, since volume %s failed", v.Result)
			return false
		}
	}
	awaiting := d.volumes.Where(func(v *volumes.Volume) bool { return v.AwaitsDump })
	// An earlier attempt made these, and has handed them over.
	finished := d.volumes.Where(func(v *volumes.Volume) bool { return !v.AwaitsDump && v.Result.Outcome == v1alpha1.OutcomeUnchanged })
	switch w := d.workload; {
	case w != nil && w.Live.Load() == nil && (w.Refusal != nil || w.Result.Outcome == v1alpha1.OutcomeFailed):
		d.fail("it was not loaded, since %s was not created", w.Result.ObjectRef)
	case l.asked():
		return true
	case len(awaiting) == 0 && len(finished) > 0:
		d.set(v1alpha1.OutcomeUnchanged, "", loadedEarlier)
	case len(awaiting) == 0:
		d.set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotRequested, "%s loads it", option.LoadDumps)
	case len(awaiting)+len(finished) < len(d.saved.Volumes):
		d.fail("only some of the volumes %s are new, so the database may hold data; %s replaces it", strings.Join(d.saved.Volumes, ", "), option.LoadDumps)
	default:
		return true
	}
	return false
}

func (l *Loader) load(ctx context.Context, d *load) error {
	pod, err := l.awaitDatabase(ctx, d)
	if d.replica = errors.Is(err, dump.ErrReplica); d.replica {
		d.set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonRebuiltByController, "its database is a replica, which takes its data from the primary")
		return nil
	}
	if err != nil {
		return err
	}
	d.result.Pod = pod.Name
	state, err := l.earlierState(ctx, d, pod)
	// This restore holds back the clients only of a database that it has itself brought back.
	unused := d.workload != nil && d.workload.IsOurs(l.Attempt) || slices.ContainsFunc(d.volumes, func(v *volumes.Volume) bool { return v.AwaitsDump })
	switch {
	case err != nil:
		return err
	case state == done:
		d.set(v1alpha1.OutcomeUnchanged, "", loadedEarlier)
		return nil
	case state == begun && !unused:
		return errors.New("an interrupted attempt had begun to load it, and the database may have been written to since. It may hold only part of the dump: a new restore loads all of it")
	case !d.stored.For(pod).Loadable():
		return fmt.Errorf("pod %s has no annotation %s", pod.Name, v1alpha1.LoadCommandAnnotation)
	}
	l.slots <- struct{}{}
	defer func() { <-l.slots }()
	if err := l.noteState(ctx, d, pod, begun); err != nil {
		return err
	}
	l.Journal.Info("loading a dump", "of", d.saved.String(), "into", d.result.String())
	if err := d.stored.Load(ctx, l.Cluster, pod, l.timeout(defaultLoadSilence)); err != nil {
		return fmt.Errorf("the database may hold only part of it: %w", err)
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	if err := l.noteState(ctx, d, pod, done); err != nil {
		d.result.Warnings = append(d.result.Warnings, err.Error())
	}
	d.result.Outcome = v1alpha1.OutcomeLoaded
	return nil
}

func (l *Loader) timeout(unset time.Duration) time.Duration {
	if given := l.Restore.Spec.ItemOperationTimeout; given != nil {
		return cmp.Or(given.Duration, unset)
	}
	return unset
}

// awaitDatabase returns the pod that takes the place of the dump's, once it can load it.
func (l *Loader) awaitDatabase(ctx context.Context, d *load) (*corev1.Pod, error) {
	timeout := l.timeout(defaultStartTimeout)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var cause error
	for began := time.Now(); limited.Err() == nil; _ = kube.Sleep(limited, min(attempt.PollInterval+time.Since(began)/20, attempt.LagTimeout)) {
		pod, err := l.findPod(limited, d)
		if err == nil {
			err = d.stored.CheckReady(limited, l.Cluster, pod)
		}
		if err == nil || errors.Is(err, dump.ErrReplica) || errors.Is(err, errNoWorkload) || apierrors.IsForbidden(err) {
			return pod, err
		}
		if limited.Err() == nil || cause == nil {
			cause = err
		}
	}
	return nil, fmt.Errorf("the database was not ready within the %s of %s: %w", option.ItemOperationTimeout, timeout, cause)
}

func (l *Loader) findPod(ctx context.Context, d *load) (*corev1.Pod, error) {
	w := d.result.Workload
	pods, err := l.podsOf(ctx, w)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w: %s does not exist", errNoWorkload, w)
	}
	if err != nil {
		return nil, err
	}
	// Unless the user has asked, only a database on the new claims may be replaced.
	lacks := func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(d.volumes, func(v *volumes.Volume) bool {
			return v.AwaitsDump && (v.Result.Claim != "" && !slices.Contains(podindex.Claims(pod), v.Result.Claim) || v.Result.Pod != "" && v.Result.Pod != pod.Name)
		})
	}
	all := len(pods)
	pods = slices.DeleteFunc(pods, lacks)
	name := d.saved.Pod
	if w.Resource == kube.StatefulSets.String() {
		name = w.Name + strings.TrimPrefix(name, d.saved.Workload.Name)
	}
	if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name }); i >= 0 {
		return pods[i], nil
	}
	switch {
	case w.Resource != kube.StatefulSets.String() && d.rank < len(pods):
		return pods[d.rank], nil
	case len(pods) < all:
		return nil, fmt.Errorf("%s has no pod for it on the restored volumes", w)
	}
	return nil, fmt.Errorf("%s has no pod for it", w)
}

// podsOf returns a workload's live pods, sorted by name.
func (l *Loader) podsOf(ctx context.Context, w v1alpha1.ObjectRef) (pods []*corev1.Pod, err error) {
	resource := schema.ParseGroupResource(w.Resource)
	live, err := l.Cluster.Get(ctx, kube.Resource{Group: resource.Group, Plural: resource.Resource, Namespaced: true}.Path("v1", w.Namespace, w.Name))
	if err != nil {
		return nil, err
	}
	if resource == kube.Pods {
		pod, err := kube.Decode[corev1.Pod](live)
		return []*corev1.Pod{pod}, err
	}
	selector := live.Get("spec.selector").Raw
	if resource.Group == "" { // a ReplicationController has only labels
		selector = `{"matchLabels":` + selector + `}`
	}
	parsed, err := kube.Decode[metav1.LabelSelector](kube.Object{JSON: selector})
	if err != nil {
		return nil, err
	}
	list, err := l.Cluster.Typed.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(parsed)})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		pod := &list.Items[i]
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner != nil && pod.DeletionTimestamp == nil && !podindex.Finished(pod) &&
			(owner.UID == live.UID() || resource == kube.Deployments && owner.Name == w.Name+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, nil
}

// statePaths are the objects that remember a load: the pod, and its claims, which outlive it.
func statePaths(pod *corev1.Pod) []string {
	paths := []string{kube.NamespacesPath + "/" + pod.Namespace + "/pods/" + pod.Name}
	for _, claim := range podindex.Claims(pod) {
		paths = append(paths, kube.ClaimsPath(pod.Namespace)+"/"+claim)
	}
	return paths
}

func (l *Loader) statePrefix(d *load) string { return mark.Digest(l.ID().UID, d.saved.String()) + " " }

// earlierState returns how far an earlier attempt at this restore got with the dump, or "".
func (l *Loader) earlierState(ctx context.Context, d *load, pod *corev1.Pod) (state string, err error) {
	if !l.Resumed {
		return "", nil
	}
	for _, path := range statePaths(pod) {
		obj, err := l.Cluster.Get(ctx, path)
		if err != nil {
			return "", fmt.Errorf("find out whether an earlier attempt has loaded it: %w", err)
		}
		if noted, ours := strings.CutPrefix(obj.Annotation(transform.DumpLoadAnnotation), l.statePrefix(d)); ours && state != done {
			state = noted
		}
	}
	return state, nil
}

func (l *Loader) noteState(ctx context.Context, d *load, pod *corev1.Pod, state string) error {
	patch := kube.AnnotationPatch(transform.DumpLoadAnnotation, l.statePrefix(d)+state)
	for _, path := range statePaths(pod) {
		if _, err := l.Cluster.Patch(ctx, path, types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager}); err != nil {
			return fmt.Errorf("note that the load is %s: %w", state, err)
		}
	}
	return nil
}
