package csisnapshot

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// OffAnnotation is on a snapshot class that must not be used, and says why. "false" turns on one that is inexact.
const OffAnnotation = "cofferdam.dev/snapshots-off"

// inexact has the drivers whose snapshots are worse than a live copy.
var inexact = map[string]string{
	"nfs.csi.k8s.io": "this driver's snapshots are tar archives of the live files, which are of no one instant and lose owners and modes",
}

// Velero's keys. On a class each is a label, and on a backup an annotation that ends in "_DRIVER".
const (
	classKey      = "velero.io/csi-volumesnapshot-class"
	groupClassKey = "velero.io/csi-volumegroupsnapshot-class"
	// claimGroupClassKey has hyphens that groupClassKey lacks.
	claimGroupClassKey = "velero.io/csi-volume-group-snapshot-class"
)

// Choice is a class, and how it was found.
type Choice struct {
	// Class is empty if none could be chosen. Rule then says why.
	Class, Rule string
	// Warnings name the classes that were asked for in vain, and ties.
	Warnings []string
}

// classRequest is a class that a user asked for, if it is not empty.
type classRequest struct{ class, rule string }

type class struct {
	name, driver        string
	labelled, isDefault bool
	off                 bool
	whyOff              string
}

// classes are those of one family. Names and drivers match in any letter case.
type classes struct {
	kind, key string
	byName    map[string]class
	// byDriver is sorted by name, and leaves out classes that are off.
	byDriver map[string][]class
}

func newClasses(f family, objects []kube.Object) classes {
	c := classes{kind: f.classes.Kind, key: classKey, byName: map[string]class{}, byDriver: map[string][]class{}}
	if f.isGroup() {
		c.key = groupClassKey
	}
	slices.SortFunc(objects, func(a, b kube.Object) int { return strings.Compare(a.Name, b.Name) })
	for _, obj := range objects {
		annotations := obj.Annotations()
		one := class{
			name: obj.Name, driver: obj.Get("driver").Str,
			labelled: affirms(obj.Labels(), c.key), isDefault: affirms(annotations, f.domain+"is-default-class"),
			off: affirms(annotations, OffAnnotation), whyOff: annotations[OffAnnotation],
		}
		if _, decided := annotations[OffAnnotation]; !decided && inexact[one.driver] != "" {
			one.off, one.whyOff = true, inexact[one.driver]
		}
		c.byName[one.name] = one
		if driver := strings.ToLower(one.driver); !one.off {
			c.byDriver[driver] = append(c.byDriver[driver], one)
		}
	}
	return c
}

// affirms reports whether a key is present and does not say no.
func affirms(marks map[string]string, key string) bool {
	text, present := marks[key]
	text = strings.ToLower(strings.TrimSpace(text))
	value, err := strconv.ParseBool(text)
	return present && text != "no" && (value || err != nil)
}

func (c classes) choose(driver string, wishes ...classRequest) Choice {
	var warnings []string
	for _, w := range wishes {
		name := strings.ToLower(strings.TrimSpace(w.class))
		if name == "" {
			continue
		}
		fault := c.fault(name, driver)
		if fault == "" {
			return Choice{Class: name, Rule: w.rule, Warnings: warnings}
		}
		warnings = append(warnings, fmt.Sprintf("%s %q, named by %s, %s; the next rule applies", c.kind, name, w.rule, fault))
	}
	choice := c.marked(driver)
	choice.Warnings = append(warnings, choice.Warnings...)
	return choice
}

// fault says why a class cannot serve a driver, or nothing.
func (c classes) fault(name, driver string) string {
	switch found, exists := c.byName[name]; {
	case !exists:
		return "does not exist" + badinput.Nearest(name, names(c.byDriver[strings.ToLower(driver)], nil))
	case !strings.EqualFold(found.driver, driver):
		return fmt.Sprintf("belongs to driver %s, not %s", found.driver, driver)
	case found.off:
		return "is switched off (" + found.whyOff + ")"
	}
	return ""
}

// marked chooses by what the classes say of themselves.
func (c classes) marked(driver string) Choice {
	all := c.byDriver[strings.ToLower(driver)]
	for _, step := range []struct {
		rule, tie string
		holds     func(class) bool
	}{
		{"the label " + c.key, "have the label " + c.key, func(c class) bool { return c.labelled }},
		{"the cluster's default", "are marked as the default", func(c class) bool { return c.isDefault }},
	} {
		switch found := names(all, step.holds); {
		case len(found) == 1:
			return Choice{Class: found[0], Rule: step.rule}
		case len(found) > 1:
			tie := fmt.Sprintf("a tie: the %ses %s of driver %s all %s; %s was taken, as the first by name", c.kind, badinput.Enumerate(found), driver, step.tie, found[0])
			return Choice{Class: found[0], Rule: step.rule, Warnings: []string{tie}}
		}
	}
	switch len(all) {
	case 0:
		return Choice{Rule: c.whyNone(driver)}
	case 1:
		return Choice{Class: all[0].name, Rule: "the driver's only class"}
	}
	tie := fmt.Sprintf("a tie: nothing chooses among the %ses %s of driver %s; give one the label %s=true", c.kind, badinput.Enumerate(names(all, nil)), driver, c.key)
	return Choice{Rule: fmt.Sprintf("no %s of driver %s is chosen", c.kind, driver), Warnings: []string{tie}}
}

func (c classes) whyNone(driver string) string {
	for _, name := range slices.Sorted(maps.Keys(c.byName)) {
		if strings.EqualFold(c.byName[name].driver, driver) {
			return fmt.Sprintf("%s %s %s", c.kind, name, c.fault(name, driver))
		}
	}
	return fmt.Sprintf("driver %s has no %s", driver, c.kind)
}

func names(all []class, holds func(class) bool) (names []string) {
	for _, c := range all {
		if holds == nil || holds(c) {
			names = append(names, c.name)
		}
	}
	return names
}

// Chooser knows a cluster's snapshot classes, and what one backup asks for.
type Chooser struct {
	single, group classes
	backup        *v1alpha1.Backup
}

// NewChooser lists the classes. A cluster without the snapshot CRDs has none. Beside an error
// it returns a Chooser that lacks the classes that could not be listed.
func NewChooser(ctx context.Context, cluster *kube.Cluster, catalog *kube.Catalog, backup *v1alpha1.Backup) (*Chooser, error) {
	c := &Chooser{backup: backup, single: classes{kind: singles.classes.Kind}, group: classes{kind: "VolumeGroupSnapshotClass"}}
	for _, f := range familiesIn(catalog) {
		objects, err := cluster.ListAll(ctx, f.classes.collection(""))
		if err != nil {
			return c, fmt.Errorf("list the %ses: %w", f.classes.Kind, err)
		}
		if f.isGroup() {
			c.group = newClasses(f, objects)
		} else {
			c.single = newClasses(f, objects)
		}
	}
	return c, nil
}

// ForClaim chooses a VolumeSnapshotClass. policyClass is that of the volume policy that matched, if any.
func (c *Chooser) ForClaim(claim *corev1.PersistentVolumeClaim, driver, policyClass string) Choice {
	var given string
	for _, pair := range c.backup.Spec.SnapshotClasses {
		if strings.EqualFold(strings.TrimSpace(pair.Driver), driver) {
			given = pair.Class
		}
	}
	return c.single.choose(driver,
		classRequest{claim.Annotations[classKey], "the claim's annotation"},
		classRequest{policyClass, "the policy's snapshotClass"},
		classRequest{given, fmt.Sprintf("the backup's %s", option.SnapshotClass)},
		c.annotated(classKey, driver))
}

// ForGroup chooses a VolumeGroupSnapshotClass.
func (c *Chooser) ForGroup(members []*corev1.PersistentVolumeClaim, driver string) Choice {
	var wishes []classRequest
	asked := map[string]bool{}
	for _, claim := range members {
		if name := strings.ToLower(strings.TrimSpace(claim.Annotations[claimGroupClassKey])); name != "" && !asked[name] {
			asked[name], wishes = true, append(wishes, classRequest{name, "the annotation of claim " + claim.Name})
		}
	}
	choice := c.group.choose(driver, append(wishes, c.annotated(groupClassKey, driver))...)
	if len(asked) > 1 {
		choice.Warnings = append(choice.Warnings, fmt.Sprintf("a tie: the group's claims name different %ses: %s", c.group.kind, badinput.Enumerate(slices.Collect(maps.Keys(asked)))))
	}
	return choice
}

func (c *Chooser) annotated(key, driver string) classRequest {
	for _, name := range slices.Sorted(maps.Keys(c.backup.Annotations)) {
		if strings.EqualFold(name, key+"_"+driver) {
			return classRequest{c.backup.Annotations[name], "the backup's annotation"}
		}
	}
	return classRequest{}
}

// DriverChoice is the class for a driver's claims when nothing names one.
type DriverChoice struct {
	Driver string
	Choice
}

// Survey returns a choice for each CSI driver that has a StorageClass, sorted by driver.
func Survey(ctx context.Context, cluster *kube.Cluster) ([]DriverChoice, error) {
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return nil, err
	}
	chooser, err := NewChooser(ctx, cluster, catalog, &v1alpha1.Backup{})
	if err != nil {
		return nil, err
	}
	classes, err := StorageClasses(ctx, cluster)
	if err != nil {
		return nil, err
	}
	provisioners := map[string]bool{}
	for _, class := range classes {
		provisioners[class.Provisioner] = true
	}
	var choices []DriverChoice
	for _, driver := range slices.Sorted(maps.Keys(provisioners)) {
		// Provisioners that are not CSI drivers have a slash in their names.
		if !strings.Contains(driver, "/") {
			choices = append(choices, DriverChoice{driver, chooser.single.marked(driver)})
		}
	}
	return choices, nil
}

// StorageClasses returns a cluster's StorageClasses by name.
func StorageClasses(ctx context.Context, cluster *kube.Cluster) (map[string]*storagev1.StorageClass, error) {
	objects, err := cluster.ListAll(ctx, storageClasses.collection(""))
	if err != nil {
		return nil, fmt.Errorf("list the StorageClasses: %w", err)
	}
	classes := map[string]*storagev1.StorageClass{}
	for _, obj := range objects {
		if classes[obj.Name], err = kube.Decode[storagev1.StorageClass](obj); err != nil {
			return nil, fmt.Errorf("read StorageClass %s: %w", obj.Name, err)
		}
	}
	return classes, nil
}
