package objects

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/helm"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// scanner reads a backup once, keeping what relates objects to each other.
type scanner struct {
	*contents
	edits        transform.Options
	specHasHooks bool

	pods       []formerPod
	byUID      map[types.UID]*Item
	references []reference
	claimUses  []claimUse
	// storedClaims has the backup's claims, selected or not.
	storedClaims map[selection.Key]bool
	// selectorServices have their Endpoints made for them.
	selectorServices map[selection.Key]bool
	withoutHistory   map[*Item]bool
	search           providerSearch
}

type reference struct {
	dependent  *Item
	owner      types.UID
	controller bool
}

type claimUse struct {
	user   *Item
	claims selection.ClaimUse
}

func (r *Restorer) scan(ctx context.Context, resources []kube.Resource, filter *policy.Filter, unmatched *transform.Unmatched) (*contents, error) {
	s := &scanner{
		contents: &contents{
			ByName: map[schema.GroupResource]*kind{}, owners: map[types.UID]*Item{}, Users: map[*Item][]*Item{},
			helmRecords: map[*Item]helm.Revision{},
		},
		search: newProviderSearch(), edits: r.Edits, specHasHooks: len(r.Restore.Spec.Hooks.Resources) > 0,
		byUID: map[types.UID]*Item{}, selectorServices: map[selection.Key]bool{}, withoutHistory: map[*Item]bool{}, storedClaims: map[selection.Key]bool{},
	}
	picker := selection.New(filter, r.resources)
	for _, round := range selection.Rounds(resources) {
		for _, resource := range round {
			if wanted, _ := picker.Wants(resource); !wanted {
				continue
			}
			k := &kind{Captured: resource, Name: resource.GroupResource(), Items: map[selection.Key]*Item{}}
			label := resource.String()
			err := r.Backup.Read(ctx, resource, resource.Versions[0], filter.Namespace, func(obj kube.Object) error {
				if k.Name == kube.Claims {
					s.storedClaims[selection.KeyOf(obj)] = true
				}
				if picker.Picks(resource, obj) {
					picker.Take(resource, obj)
					s.add(k, label, obj)
					unmatched.See(k.Name, obj)
				}
				return nil
			})
			if err != nil {
				return nil, fmt.Errorf("read %s from the backup: %w", resource, err)
			}
			if len(k.Items) > 0 {
				s.kinds, s.ByName[k.Name] = append(s.kinds, k), k
			}
		}
	}
	s.findClaimlessVolumes(r.Saved, r.catalog, picker)
	s.linkOwners()
	s.linkClaims()
	s.leaveToControllers()
	s.linkFormerPods()
	s.Providers = s.search.providers()
	return s.contents, nil
}

func (s *scanner) add(k *kind, label string, obj kube.Object) {
	if n := len(s.items); n > 0 && s.items[n-1].Key.Namespace == obj.Namespace {
		obj.Namespace = s.items[n-1].Key.Namespace // One copy will do for all.
	}
	it := &Item{Kind: k, Key: selection.KeyOf(obj), Stage: stageOf(k, obj, s.edits)}
	it.Result.ObjectRef = v1alpha1.ObjectRef{Resource: label, Namespace: s.edits.Namespace(obj.Namespace), Name: obj.Name}
	if k.Name == kube.Namespaces {
		it.Result.Name = s.edits.Namespace(obj.Name)
	}
	k.Items[it.Key], s.byUID[obj.UID()] = it, it
	s.items = append(s.items, it)
	if rule := transform.SkipRule(k.Name, obj); rule.Reason != "" {
		it.Skip(rule)
	}
	treatment := s.edits.Operators.For(k.Name, obj)
	if rule, skipped := transform.OperatorSkips[treatment.Skip]; skipped && it.Pending() {
		it.Skip(rule)
	}
	it.adopts, it.hasClonePatches = treatment.Adopts, len(treatment.ClonePatches) > 0
	for _, owner := range obj.Meta("ownerReferences").Array() {
		s.references = append(s.references, reference{it, types.UID(strings.Clone(owner.Get("uid").Str)), owner.Get("controller").Bool()})
	}
	if claims := selection.ClaimsUsed(k.Name, obj); len(claims.Names)+len(claims.Stems) > 0 {
		s.claimUses = append(s.claimUses, claimUse{it, claims})
	}
	if revision, isRecord := helm.RevisionOf(k.Name, obj); isRecord {
		s.helmRecords[it] = revision
	}
	s.search.see(it, obj)
	switch {
	case k.Name == kube.Pods && it.Pending():
		s.notePod(it, obj)
	case k.Name == kube.Services && len(obj.Get("spec.selector").Map()) > 0:
		s.selectorServices[it.Key] = true
	case k.Name == kube.Deployments && transform.HasNoHistory(obj):
		s.withoutHistory[it] = true
	}
}

func (s *scanner) linkOwners() {
	for _, ref := range s.references {
		owner := s.byUID[ref.owner]
		if owner == nil {
			continue
		}
		s.owners[ref.owner] = owner
		ref.dependent.Owners = append(ref.dependent.Owners, owner)
		if ref.controller {
			ref.dependent.controller = owner
		}
	}
}

func (s *scanner) linkClaims() {
	claims := s.Where(func(it *Item) bool { return it.Is(kube.Claims) })
	for _, stray := range s.ClaimlessVolumes {
		claims = append(claims, stray.StandIn)
	}
	byName, byStem := map[selection.Key]*Item{}, map[selection.Key][]*Item{}
	for _, claim := range claims {
		stem := selection.Key{Namespace: claim.Key.Namespace, Name: selection.ClaimStem(claim.Key.Name)}
		byName[claim.Key], byStem[stem] = claim, append(byStem[stem], claim)
	}
	for _, use := range s.claimUses {
		namespace := use.user.Key.Namespace
		for _, name := range use.claims.Names {
			if claim := byName[selection.Key{Namespace: namespace, Name: name}]; claim != nil {
				s.Users[claim] = append(s.Users[claim], use.user)
			}
		}
		for _, stem := range use.claims.Stems {
			for _, claim := range byStem[selection.Key{Namespace: namespace, Name: stem}] {
				s.Users[claim] = append(s.Users[claim], use.user)
			}
		}
	}
}

// leaveToControllers skips what Kubernetes' own controllers are known to make again. What
// other controllers made is restored, for them to adopt.
func (s *scanner) leaveToControllers() {
	for _, it := range s.items {
		if !it.Pending() {
			continue
		}
		_, byWorkload := kube.PodTemplatePath(ControllerKind(it))
		switch {
		case (it.Is(kube.Pods) || it.Is(kube.Jobs)) && it.controller != nil && it.controller.Kind.Captured.Custom() && !it.controller.Pending():
			it.Set(v1alpha1.OutcomeSkipped, it.controller.Result.Reason, "it works for "+it.controller.Result.String()+", which is not restored")
		case it.Is(kube.Pods) && byWorkload && !it.controller.Is(kube.Pods),
			it.Is(kube.ReplicaSets) && s.withoutHistory[it.controller],
			it.Is(kube.Endpoints) && s.selectorServices[it.Key]:
			it.Skip(transform.Rebuilt)
		}
	}
	// A pod's generic ephemeral claims and resource claims share its fate.
	for _, it := range s.items {
		if it.Pending() && ControllerKind(it) == kube.Pods && !it.controller.Pending() && !it.Kind.Captured.Custom() &&
			(it.Is(kube.Claims) || it.Kind.Name.Resource == "resourceclaims") {
			it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonTransient, "it lives and dies with pod "+it.controller.Key.Name)
		}
	}
}

// ControllerKind returns the resource of an item's controller, if that is selected too.
func ControllerKind(it *Item) schema.GroupResource {
	if it.controller == nil {
		return schema.GroupResource{}
	}
	return it.controller.Kind.Name
}
