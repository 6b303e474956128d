// Package recovery is about the configuration that an installation keeps in its repositories: what is in it, which
// versions stay, and how a new cluster gets it back.
package recovery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Configuration is all that an installation was told. It holds nothing from any Secret: whoever can read one
// repository must not learn the key or the credentials of another.
type Configuration struct {
	// Installation is the UID of the operator's Deployment. An upgrade keeps it, and every new installation has another,
	// so an empty one never replaces what the one before it stored.
	Installation string `json:"installation"`
	ClusterUID   string `json:"clusterUID"`
	Namespace    string `json:"namespace"`
	// Version is that of the operator.
	Version string `json:"version"`
	// StoredIn names the location that this was written to. A copy of that has it too.
	StoredIn string `json:"storedIn"`

	Settings install.Settings `json:"settings"`
	// SecretVariables name the operator's variables that were in a Secret, as they hold a proxy's password.
	SecretVariables []string                                   `json:"secretVariables,omitempty"`
	LocalStorage    []install.Driver                           `json:"localStorage,omitempty"`
	Locations       []Item[v1alpha1.BackupStorageLocationSpec] `json:"locations"`
	Schedules       []Item[v1alpha1.ScheduleSpec]              `json:"schedules"`
	Tenants         []Item[v1alpha1.TenantSpec]                `json:"tenants,omitempty"`
	// ConfigMaps are those that the Schedules refer to.
	ConfigMaps []Item[ConfigMapData] `json:"configMaps,omitempty"`
}

// Item is what of an object means something in another cluster.
type Item[S any] struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        S                 `json:"spec"`
}

// ConfigMapData is the contents of a ConfigMap.
type ConfigMapData struct {
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

type (
	locationItem = Item[v1alpha1.BackupStorageLocationSpec]
	scheduleItem = Item[v1alpha1.ScheduleSpec]
)

// ItemOf leaves out the marks of a recovery, and those of the tools that applied the object.
func ItemOf[S any](object metav1.Object, spec S) Item[S] {
	item := Item[S]{object.GetName(), maps.Clone(object.GetLabels()), maps.Clone(object.GetAnnotations()), spec}
	maps.DeleteFunc(item.Annotations, func(key, _ string) bool {
		return key == corev1.LastAppliedConfigAnnotation || key == catalog.RecoveringAnnotation || key == catalog.PredecessorAnnotation || strings.Contains(key, "helm.sh/")
	})
	return item
}

func (i Item[S]) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: i.Name, Labels: maps.Clone(i.Labels), Annotations: maps.Clone(i.Annotations)}
}

func namesOf[S any](items []Item[S]) (names []string) {
	for _, item := range items {
		names = append(names, item.Name)
	}
	return names
}

// ConfigMapOf returns the name of the ConfigMap that a Schedule refers to, or "".
func ConfigMapOf(spec v1alpha1.ScheduleSpec) string {
	if policy := spec.Template.ResourcePolicy; policy != nil {
		return policy.Name
	}
	return ""
}

func (c Configuration) cluster() catalog.Cluster {
	return catalog.Cluster{UID: c.ClusterUID, Name: c.Settings.ClusterName}
}

// Stored is one version of a configuration, in a repository.
type Stored struct {
	Configuration

	record repository.ConfigurationRecord
}

// read returns the versions that can be read, oldest first, and the records that cannot.
func read(ctx context.Context, repo *repository.Repository) (versions []Stored, unreadable []repository.ConfigurationRecord, err error) {
	records, err := repo.Configurations(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("read the stored configurations: %w", err)
	}
	for _, record := range records {
		version := Stored{record: record}
		if record.Err == nil {
			record.Err = json.Unmarshal(record.Document, &version.Configuration)
		}
		if record.Err != nil {
			unreadable = append(unreadable, record)
		} else {
			versions = append(versions, version)
		}
	}
	return versions, unreadable, nil
}

// Store writes a configuration unless it is the installation's latest already, and then drops the versions that need not stay.
func Store(ctx context.Context, repo *repository.Repository, c Configuration) (written bool, err error) {
	document, err := json.Marshal(c)
	if err != nil {
		return false, err
	}
	versions, unreadable, err := read(ctx, repo)
	if err != nil {
		return false, err
	}
	versions = slices.DeleteFunc(versions, func(v Stored) bool { return v.Installation != c.Installation })
	if len(versions) > 0 && string(versions[len(versions)-1].record.Document) == string(document) {
		return false, nil
	}
	if err := repo.PutConfiguration(ctx, document); err != nil {
		return false, err
	}
	// One that stays, as where the credentials may not delete, is only litter.
	for _, version := range outdated(versions) {
		_ = repo.DeleteConfiguration(ctx, version.record.UID)
	}
	for _, record := range unreadable {
		// Every verification would report it. But it may be a lost cluster's, which an empty installation must leave to be mended.
		if errors.Is(record.Err, repository.ErrCorrupt) && len(c.Schedules) > 0 {
			_ = repo.DeleteConfiguration(ctx, record.UID)
		}
	}
	return true, nil
}

// How many earlier versions stay, besides the last that had Schedules.
const (
	keptVersions = 10
	keptDays     = 14
)

// outdated takes one installation's versions, oldest first. Each day keeps its last, so a burst of edits cannot push out all.
func outdated(versions []Stored) (old []Stored) {
	days, sawSchedules := map[string]bool{}, false
	for i, version := range slices.Backward(versions) {
		day := version.record.Written.UTC().Format(time.DateOnly)
		lastOfDay, lastWithSchedules := !days[day] && len(days) < keptDays, !sawSchedules && len(version.Schedules) > 0
		if len(versions)-i > keptVersions && !lastOfDay && !lastWithSchedules {
			old = append(old, version)
		}
		days[day], sawSchedules = true, sawSchedules || lastWithSchedules
	}
	return old
}
