package volumes

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/kube"
)

// Apply creates the claims and gives them their data. The providers in the backup come
// first: those that need no claim, and then those that do, after their own claims.
func (r *Restorer) Apply(ctx context.Context) error {
	rest := slices.Clone(r.All)
	if r.objects.WillStartPods() && slices.ContainsFunc(rest, func(v *Volume) bool { return v.Fill || v.Clone || v.Provisioned || v.reattach }) {
		var free, dependent []*objects.Item
		var theirs []*Volume
		for _, provider := range r.providersAndTheirBackends() {
			uses := func(v *Volume) bool { return slices.Contains(r.objects.Contents.Users[v.Item], provider) }
			if slices.ContainsFunc(r.All, uses) {
				dependent = append(dependent, provider)
			} else {
				free = append(free, provider)
			}
			theirs = append(theirs, slices.DeleteFunc(slices.Clone(rest), func(v *Volume) bool { return !uses(v) })...)
			rest = slices.DeleteFunc(rest, uses)
		}
		if err := r.startProviders(ctx, free, r.All); err != nil {
			return err
		}
		if err := r.restoreVolumes(ctx, theirs); err != nil {
			return err
		}
		if err := r.startProviders(ctx, dependent, rest); err != nil {
			return err
		}
	}
	return r.restoreVolumes(ctx, rest)
}

// providersAndTheirBackends adds the workloads that a provider may rest on, as an NFS provisioner does on its
// server: those in its namespace that have claims, none of which is of a provisioner that the backup brings.
func (r *Restorer) providersAndTheirBackends() []*objects.Item {
	providers := slices.Collect(maps.Keys(r.objects.Contents.Providers))
	namespaces, clients, others := map[string]bool{}, map[*objects.Item]bool{}, map[*objects.Item]bool{}
	for _, v := range r.All {
		users := others
		for it, provider := range r.objects.Contents.Providers {
			if v.Provisioned && provider.Names(r.storage.provisioners[r.storage.classOf(v.wanted)]) {
				namespaces[it.Key.Namespace], users = true, clients
			}
		}
		for _, user := range r.objects.Contents.Users[v.Item] {
			users[user] = true
		}
	}
	for it := range others {
		if namespaces[it.Key.Namespace] && !clients[it] && it.Pending() && it.RunsPods() && !slices.Contains(providers, it) {
			providers = append(providers, it)
		}
	}
	return providers
}

// startProviders restores providers and waits for them. A storage system is often several workloads and
// custom resources, so all else in a provider's namespace comes with it, unless a claim there is still waiting.
func (r *Restorer) startProviders(ctx context.Context, providers []*objects.Item, waiting []*Volume) error {
	if len(providers) == 0 {
		return nil
	}
	whole := map[string]bool{}
	for _, it := range providers {
		whole[it.Key.Namespace] = true
	}
	for _, v := range waiting {
		delete(whole, v.Item.Key.Namespace)
	}
	isProvider := objects.WithRevisions(providers)
	chosen := func(it *objects.Item) bool { return whole[it.Key.Namespace] || isProvider(it) }
	r.Journal.Info("starting storage providers before the claims", "workloads", len(providers), "namespaces", slices.Sorted(maps.Keys(whole)))
	if err := r.objects.RestorePodsAndLimits(ctx, chosen); err != nil {
		return err
	}
	if err := r.objects.RestoreStage(ctx, objects.StageWorkloads, chosen); err != nil {
		return err
	}
	late, err := r.objects.AwaitReady(ctx, "waiting for storage providers", providers)
	for _, it := range late {
		it.Warn("volumes may depend on it, and it was not ready within %s", objects.BackendTimeout)
	}
	return err
}

// restoreVolumes creates some claims, fills them, and holds back the workloads of those that fail.
func (r *Restorer) restoreVolumes(ctx context.Context, volumes []*Volume) error {
	for round := volumes; len(round) > 0; {
		for _, step := range []func(context.Context, List) error{r.releaseVolumes, r.offerSnapshots, r.createClaims, r.fillVolumes, r.mountUnfilled} {
			if err := step(ctx, round); err != nil {
				return err
			}
		}
		// Those whose old disk turned out to be gone go round again, for a new one.
		var err error
		if round, err = r.replaceGoneDisks(ctx, round); err != nil {
			return err
		}
	}
	if err := r.RebindClaims(ctx, volumes); err != nil {
		return err
	}
	for _, v := range volumes {
		if v.Result.Outcome == v1alpha1.OutcomeFailed {
			r.holdBack(v)
		} else if v.Live != nil && v.Result.Reason == v1alpha1.ReasonNotRequested {
			r.markFilled(ctx, v) // the user has accepted it as it is
		}
	}
	return nil
}

func (r *Restorer) createClaims(ctx context.Context, volumes List) error {
	claims := map[*objects.Item]bool{}
	for _, v := range volumes {
		claims[v.Item] = true
	}
	return r.objects.RestoreStage(ctx, objects.StageClaims, func(it *objects.Item) bool { return claims[it] })
}

// mountUnfilled gives a holder to those claims without data that need one: to get a disk before
// they are rebound, or to show that a restored PersistentVolume still has one. That takes an image.
func (r *Restorer) mountUnfilled(ctx context.Context, volumes List) error {
	volumes = volumes.Where(func(v *Volume) bool {
		return v.Result.Outcome == v1alpha1.OutcomeSkipped && v.Item.Created() && v.Live == nil && !v.driverless &&
			(v.recreate || v.interim && v.Provisioned && !v.immediate)
	})
	if len(volumes) == 0 || r.DryRun || r.Drill || r.Env.Image == "" {
		return nil
	}
	err := r.findPods(ctx, volumes)
	if err != nil {
		return err
	}
	var grouped PodGroups
	for _, v := range volumes {
		claim, err := r.Cluster.Typed.CoreV1().PersistentVolumeClaims(v.Result.Namespace).Get(ctx, v.Result.Claim, metav1.GetOptions{})
		if err != nil {
			continue
		}
		grouped.Add(v.Pod, mover.Volume{Claim: claim, Bind: true})
	}
	defer r.CloseMovers()
	err = r.RunMovers(ctx, volumes, grouped.Groups, func(v *Volume, outcome mover.Outcome) { v.noteMountFailure(outcome) })
	if err != nil && !kube.Fatal(ctx, err) {
		r.Journal.Warn("claims without data could not be mounted", "error", err)
		return nil
	}
	return err
}
