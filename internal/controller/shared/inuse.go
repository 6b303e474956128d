package shared

import (
	"context"
	"maps"
	"slices"
	"sync"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

// reader is a restore or a drill that has not ended. Until it has chosen a backup, it may choose any of its schedule's.
type reader struct {
	name string
	// schedule is a label.
	schedule string
	// asked is what the backup's object is called, and chosen what its record is.
	asked, chosen string
}

func readerOf(r *v1alpha1.Restore) reader {
	return reader{name: "restore " + r.Name, schedule: ScheduleOf(r), asked: r.Spec.BackupName, chosen: r.Status.BackupName}
}

// needs takes a record, or its object.
func (r reader) needs(b *v1alpha1.Backup) bool {
	if r.asked == "" && r.chosen == "" {
		return r.schedule == catalog.ScheduleOf(b)
	}
	return r.asked == b.Name || r.chosen == b.Name || r.chosen != "" && r.chosen == b.Annotations[RecordNameAnnotation]
}

// drills has what the drill of each location is reading.
type drills struct {
	mu      sync.Mutex
	reading map[string]reader
}

func (d *drills) Note(location, schedule, chosen string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.reading == nil {
		d.reading = map[string]reader{}
	}
	d.reading[location] = reader{name: "the drill of location " + location, schedule: schedule, chosen: chosen}
}

func (d *drills) End(location string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.reading, location)
}

func (d *drills) readers() []reader {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.reading))
}

// UserOf names what is reading a backup, or may be about to, or returns "". The cache will do for restores, since
// none starts before it is there: one that starts later reads the records later, and chooses no backup that has a successor.
// Only the readers in one namespace count, as names mean something else in another. The others take a lease.
func (o *Operator) UserOf(ctx context.Context, namespace string, b *v1alpha1.Backup) (string, error) {
	var restores v1alpha1.RestoreList
	if err := o.CachedIn(ctx, namespace, &restores); err != nil {
		return "", err
	}
	var readers []reader
	if namespace == o.Env.Namespace {
		readers = o.Drills.readers()
	}
	for i := range restores.Items {
		if r := &restores.Items[i]; !r.Status.Phase.Final() {
			readers = append(readers, readerOf(r))
		}
	}
	if i := slices.IndexFunc(readers, func(r reader) bool { return r.needs(b) }); i >= 0 {
		return readers[i].name, nil
	}
	return "", nil
}
