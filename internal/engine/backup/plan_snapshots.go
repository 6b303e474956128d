package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/option"
)

// snapshotPlanner decides the claims that may be snapshotted.
type snapshotPlanner struct {
	*objectCapture
	method  v1alpha1.VolumeMethod
	chooser *csisnapshot.Chooser
	// classes is nil if they need not or may not be listed.
	classes          map[string]*storagev1.StorageClass
	mayCreateClasses func() bool
	// ungrouped says, by namespace and value of the group label, why claims got no group snapshot.
	ungrouped map[selection.Key]string
}

func (c *objectCapture) planSnapshots(ctx context.Context, volumes []*volume) error {
	p := &snapshotPlanner{objectCapture: c, method: v1alpha1.VolumeMethodSnapshotCopy, ungrouped: map[selection.Key]string{}}
	if !ptr.Deref(c.backup.Spec.SnapshotMoveData, true) {
		p.method = v1alpha1.VolumeMethodKeptSnapshot
	}
	p.mayCreateClasses = sync.OnceValue(func() bool {
		may, _ := kube.May(ctx, c.env.Platform().Typed, &authorizationv1.ResourceAttributes{Verb: "create", Group: kube.StorageClasses.Group, Resource: kube.StorageClasses.Resource})
		return may
	})
	p.checkDrivers(volumes)
	var candidates []*volume
	for _, v := range volumes {
		if !v.undecided() {
			continue
		}
		if obstacle := obstacleOf(v); obstacle != "" {
			v.doWithout(obstacle)
		} else {
			candidates = append(candidates, v)
		}
	}
	if len(candidates) > 0 {
		if err := p.readClasses(ctx); err != nil {
			return err
		}
		p.planGroups(candidates, volumes)
	}
	for _, v := range candidates {
		if v.undecided() {
			p.planSingle(v)
		}
	}
	p.warnOfSplitGroups(volumes)
	return nil
}

// checkDrivers warns of a choice of class that can apply to nothing.
func (p *snapshotPlanner) checkDrivers(volumes []*volume) {
	var drivers []string
	for _, v := range volumes {
		if driver := strings.ToLower(v.driver()); driver != "" && !slices.Contains(drivers, driver) {
			drivers = append(drivers, driver)
		}
	}
	for _, pair := range p.backup.Spec.SnapshotClasses {
		driver := strings.ToLower(strings.TrimSpace(pair.Driver))
		// A location's defaults name drivers that most backups do not meet, so warn only of what looks like a typo.
		if hint := badinput.Nearest(driver, drivers); hint != "" && !slices.Contains(drivers, driver) {
			p.report.Warnings = append(p.report.Warnings, fmt.Sprintf("%s: no volume of this backup has the driver %q%s", option.SnapshotClass, pair.Driver, hint))
		}
	}
}

func (v *volume) driver() string {
	if v.pv == nil || v.pv.Spec.CSI == nil {
		return ""
	}
	return v.pv.Spec.CSI.Driver
}

// obstacleOf says why no class could snapshot a claim, or nothing.
func obstacleOf(v *volume) string {
	switch {
	case v.pv == nil || v.claim.Status.Phase != corev1.ClaimBound:
		return "it is not bound to a PersistentVolume that can be read"
	case v.driver() == "":
		return "it is not a CSI volume"
	case v.claim.DeletionTimestamp != nil:
		return "a claim that is being deleted cannot be snapshotted"
	}
	return ""
}

// doWithout decides a claim that cannot be snapshotted.
func (v *volume) doWithout(why string) {
	switch rule := v.verdict.Rule; v.verdict.Mode {
	case policy.SnapshotOrCopyLive:
		v.take(v1alpha1.VolumeMethodLiveCopy, rule+": "+why)
	case policy.SnapshotOrSkip:
		v.skip(v1alpha1.ReasonOptedOut, rule, rule+" lists it, and "+why)
	default:
		v.result.Rule = rule
		v.fail(v1alpha1.ReasonUnsupported, rule+" asks for a snapshot, but "+why)
	}
}

// readClasses carries on without what may not be listed, since a live copy needs none of it.
func (p *snapshotPlanner) readClasses(ctx context.Context) (err error) {
	p.chooser, err = csisnapshot.NewChooser(ctx, p.env.Platform(), p.catalog, p.backup)
	if _, served := p.catalog.Find(csisnapshot.VolumeSnapshots); err == nil && served && p.method == v1alpha1.VolumeMethodSnapshotCopy {
		p.classes, err = csisnapshot.StorageClasses(ctx, p.env.Platform())
	}
	if apierrors.IsForbidden(err) {
		p.report.Warnings = append(p.report.Warnings, "missing RBAC for snapshots: "+err.Error())
		return nil
	}
	return err
}

// unreadable says why no claim could be made from a volume's snapshot, or nothing.
func (p *snapshotPlanner) unreadable(v *volume) string {
	if p.classes == nil {
		return ""
	}
	class := p.classes[v.pv.Spec.StorageClassName]
	if class == nil || class.Provisioner != v.driver() {
		return fmt.Sprintf("its snapshot could not be read, since driver %s has no StorageClass %q", v.driver(), v.pv.Spec.StorageClassName)
	}
	if parameter := provision.SharedPathParameter(class, true); parameter != "" {
		return fmt.Sprintf("a copy of its snapshot would get the original's directory, by the %s of StorageClass %s", parameter, class.Name)
	}
	if v.driver() == "file.csi.azure.com" && strings.EqualFold(class.Parameters["protocol"], "nfs") {
		return "Azure Files copies an NFS share's snapshot without its owners and modes"
	}
	if csisnapshot.HasSecretTemplates(class) && !p.mayCreateClasses() {
		return fmt.Sprintf("StorageClass %s names its Secrets after the claim, so a copy of its snapshot needs a class of its own, which this user may not create", class.Name)
	}
	return ""
}

func (p *snapshotPlanner) planSingle(v *volume) {
	choice := p.chooser.ForClaim(v.claim, v.driver(), v.verdict.SnapshotClass)
	v.warn(choice.Warnings...)
	if choice.Class == "" {
		v.doWithout(choice.Rule)
	} else if why := p.unreadable(v); why != "" {
		v.doWithout(why)
	} else {
		p.shoot([]*volume{v}, choice, "")
	}
}

// shoot decides that volumes share one snapshot. group is their value of the group label, if there are several.
func (p *snapshotPlanner) shoot(volumes []*volume, choice csisnapshot.Choice, group string) {
	s := &plannedSnapshot{volumes: volumes, request: csisnapshot.Request{Class: choice.Class}}
	if group != "" {
		s.request.Group = map[string]string{p.groupLabel: group}
	}
	for _, v := range volumes {
		source := csisnapshot.Volume{Claim: v.claim, PV: v.pv, Class: p.classes[v.pv.Spec.StorageClassName]}
		if v.block() {
			source.MetadataClass = p.chooser.ForClaim(v.claim, v.driver(), v.verdict.SnapshotClass).Class
		}
		s.request.Volumes = append(s.request.Volumes, source)
		v.take(p.method, v.verdict.Rule)
		v.plannedSnapshot, v.result.SnapshotClass, v.result.SnapshotClassRule, v.result.SnapshotGroup = s, choice.Class, choice.Rule, group
	}
}

func (p *snapshotPlanner) planGroups(candidates, all []*volume) {
	byLabel := map[selection.Key][]*volume{}
	for _, v := range candidates {
		if value := v.claim.Labels[p.groupLabel]; value != "" && p.unreadable(v) == "" {
			key := selection.Key{Namespace: v.claim.Namespace, Name: value}
			byLabel[key] = append(byLabel[key], v)
		}
	}
	drivers := map[selection.Key]string{}
	for _, v := range all {
		drivers[selection.Key{Namespace: v.claim.Namespace, Name: v.claim.Name}] = v.driver()
	}
	for key, members := range byLabel {
		if len(members) > 1 {
			p.planGroup(key, members, drivers)
		}
	}
}

// planGroup leaves the members undecided if they cannot share a snapshot. drivers has those of the selected claims.
func (p *snapshotPlanner) planGroup(key selection.Key, members []*volume, drivers map[selection.Key]string) {
	driver := members[0].driver()
	var claims []*corev1.PersistentVolumeClaim
	for _, v := range members {
		claims = append(claims, v.claim)
	}
	choice := p.chooser.ForGroup(claims, driver)
	// A group takes every claim that has the label, whether or not the backup wants it.
	for _, other := range p.labelled[key] {
		theirs, selected := drivers[selection.Key{Namespace: key.Namespace, Name: other.name}]
		if !selected {
			theirs = other.provisioner
		}
		if !other.bound || theirs != driver {
			choice.Class, choice.Rule = "", fmt.Sprintf("claim %s has the label too, and is not a bound claim of driver %s", other.name, driver)
		}
	}
	for _, v := range members {
		v.warn(choice.Warnings...)
	}
	if choice.Class == "" {
		p.ungrouped[key] = choice.Rule
	} else {
		p.shoot(members, choice, key.Name)
	}
}

// warnOfSplitGroups finds the claims that ask to be captured at one moment, and will not be.
func (p *snapshotPlanner) warnOfSplitGroups(all []*volume) {
	byLabel := map[selection.Key][]*volume{}
	for _, v := range all {
		leftOut := v.result.Reason == v1alpha1.ReasonPolicy || v.result.Reason == v1alpha1.ReasonOptedOut
		if value := v.claim.Labels[p.groupLabel]; value != "" && !leftOut {
			key := selection.Key{Namespace: v.claim.Namespace, Name: value}
			byLabel[key] = append(byLabel[key], v)
		}
	}
	for key, siblings := range byLabel {
		why := p.ungrouped[key]
		if i := slices.IndexFunc(siblings, func(v *volume) bool { return v.plannedSnapshot == nil }); i >= 0 && why == "" {
			odd := siblings[i].result
			why = fmt.Sprintf("claim %s is not captured from a snapshot (%s)", odd.Claim, cmp.Or(odd.Message, odd.Rule))
		}
		for _, v := range siblings {
			if why != "" && len(siblings) > 1 && v.captured() {
				v.warn(fmt.Sprintf("the claims with the label %s=%s are not captured as one group: %s", p.groupLabel, key.Name, why))
			}
		}
	}
}
