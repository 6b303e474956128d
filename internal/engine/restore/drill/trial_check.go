package drill

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/check"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/progress"
)

const (
	maxChecksAtOnce     = 4
	defaultCheckTimeout = 4 * time.Hour
)

// checkData comes after the comparison, since a database that recovers writes to its files.
func (r *trial) checkData(ctx context.Context, among volumes.List) error {
	var pods volumes.PodGroups
	byClaim := map[*corev1.PersistentVolumeClaim]*volumes.Volume{}
	for _, v := range among {
		if v.Result.Outcome == v1alpha1.OutcomeFilled && v.Pod != nil {
			volume := v.ForMover()
			byClaim[volume.Claim] = v
			pods.Add(v.Pod, volume)
		}
	}
	var checks errgroup.Group
	checks.SetLimit(maxChecksAtOnce)
	for _, group := range pods.Groups {
		var own volumes.List
		for _, volume := range group.Volumes {
			own = append(own, byClaim[volume.Claim])
		}
		checks.Go(func() error { return r.checkPod(ctx, group.Pod, own) })
	}
	return checks.Wait()
}

// checkPod checks the volumes of one workload pod. A built-in check that cannot run is a warning; the user's must run.
func (r *trial) checkPod(ctx context.Context, workload *corev1.Pod, own volumes.List) error {
	if len(own.Where(func(v *volumes.Volume) bool { return v.Saved.Consistency == v1alpha1.ConsistencyDumped })) > 0 {
		return nil // its database is in a dump, and not on the claim
	}
	asked := workload.Annotations[check.CommandAnnotation] != ""
	subjects := own.Where(func(v *volumes.Volume) bool {
		return asked || v.Saved.Database != "" && v.Saved.Database != v1alpha1.DatabaseOther
	})
	for len(subjects) > 0 { // each container has checks of its own
		task := r.Env.Reporter().Start("checking "+subjects[0].Saved.String(), progress.Objects)
		var verdict check.Verdict
		pod, err := r.checkingPod(ctx, workload, own, subjects[0])
		if err == nil {
			verdict, err = r.runCheck(ctx, pod)
		}
		if task.Finish(err); err != nil {
			if verdict.Skipped = err.Error(); kube.Fatal(ctx, err) {
				return err
			}
		}
		covered := func(v *volumes.Volume) bool {
			return asked || v == subjects[0] || err == nil && len(mover.VolumeIn(pod, v.Result.Claim)) > 0
		}
		noteVerdict(subjects.Where(covered), verdict, asked)
		subjects = subjects.Where(func(v *volumes.Volume) bool { return !covered(v) })
	}
	return nil
}

func noteVerdict(subjects volumes.List, verdict check.Verdict, asked bool) {
	for _, v := range subjects {
		switch {
		case verdict.Failed != "":
			v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonUnusable, verdict.Failed)
		case verdict.Skipped != "" && asked:
			v.Fail("its check could not run: %s", verdict.Skipped)
		case verdict.Skipped != "":
			v.Result.Warnings = append(v.Result.Warnings, fmt.Sprintf("its database was not checked: %s. The annotation %s gives a check of your own", verdict.Skipped, check.CommandAnnotation))
		}
		if v.Result.Outcome == v1alpha1.OutcomeFilled && len(verdict.Passed) > 0 {
			v.Result.Message = strings.TrimPrefix(v.Result.Message+"; passed "+strings.Join(verdict.Passed, " and "), "; ")
		}
	}
}

func (r *trial) checkingPod(ctx context.Context, workload *corev1.Pod, own volumes.List, subject *volumes.Volume) (pod *corev1.Pod, err error) {
	claims := map[string]string{}
	for _, v := range own {
		if _, unproven := r.unproven.Load(v); unproven {
			return nil, fmt.Errorf("a check writes, and the volume of claim %s is not proven to be the drill's own", v.Result.Claim)
		}
		claims[volumeName(workload, v.Result.Claim)] = v.Result.Claim
	}
	pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: subject.Result.Namespace, Name: "cofferdam-check-" + mark.Digest(subject.Result.Claim)[:10]}}
	if pod.Spec, err = check.Pod(workload, claims, volumeName(workload, subject.Result.Claim), r.Env.Image); err != nil {
		return nil, err
	}
	settings := r.Restore.Spec.DataPath
	pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, mover.References(settings.Mover.ImagePullSecrets)...)
	fitter := podlabel.Fitter{Client: r.Cluster.Typed, Given: settings.Mover.Labels}
	pod.Labels = map[string]string{mark.ManagedBy: mark.Product}
	return pod, fitter.Fit(ctx, pod, workload.Labels)
}

func (r *trial) runCheck(ctx context.Context, pod *corev1.Pod) (verdict check.Verdict, err error) {
	settings := r.Restore.Spec.DataPath
	path := "/api/v1/namespaces/" + pod.Namespace + "/pods"
	if err := post(ctx, r.Cluster, path, pod); err != nil {
		return verdict, err
	}
	timeout := defaultCheckTimeout
	if given := settings.ItemOperationTimeout; given != nil && given.Duration > 0 {
		timeout = given.Duration
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began, startTimeout := time.Now(), cmp.Or(settings.Mover.StartTimeout.Duration, mover.DefaultStartTimeout)
	err = r.Cluster.Await(ctx, path, pod.Name, func(obj kube.Object) (bool, error) {
		state := obj.Get("status.containerStatuses.0.state")
		stuck := obj.Get(`status.[initContainerStatuses,containerStatuses].@flatten.#.state.waiting|#(reason%"*Image*").message`).Str
		switch message := state.Get("terminated.message").Str; {
		case state.Get("terminated").Exists() && json.Unmarshal([]byte(message), &verdict) == nil:
			return true, nil
		case !obj.Exists() || obj.Get("status.phase").Str == string(corev1.PodFailed) || state.Get("terminated").Exists():
			return false, fmt.Errorf("its pod ended with no result: %s", cmp.Or(message, state.Get("terminated.reason").Str, obj.Get("status.message").Str, "it was deleted"))
		case stuck != "":
			return false, fmt.Errorf("its pod cannot start: %s", stuck)
		case !state.Get("running").Exists() && time.Since(began) > startTimeout:
			return false, fmt.Errorf("its pod did not start within %s", startTimeout)
		}
		return false, nil
	})
	if context.Cause(ctx) == context.DeadlineExceeded { //nolint:errorlint // Only this deadline is the check's.
		return check.Verdict{Failed: fmt.Sprintf("its check did not end within %s", timeout)}, nil
	}
	return verdict, err
}

// volumeName returns a pod's name for a claim. A StatefulSet's template only mounts it, under the start of the claim's name.
func volumeName(pod *corev1.Pod, claim string) (name string) {
	if names := mover.VolumeIn(pod, claim); len(names) > 0 {
		return names[0]
	}
	for _, container := range pod.Spec.Containers {
		for _, mount := range container.VolumeMounts {
			if strings.HasPrefix(claim, mount.Name+"-") && len(mount.Name) > len(name) {
				name = mount.Name
			}
		}
	}
	return name
}
