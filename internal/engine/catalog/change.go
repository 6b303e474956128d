package catalog

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

const (
	// AutoHeldAnnotation marks a backup that has had an automatic hold.
	AutoHeldAnnotation = v1alpha1.Group + "/auto-held"
	// AnsweredAnnotation is on a backup that found sharp changes. It lists the UIDs of their LastBefore that have had their hold.
	// So a hold that was released does not come back, even when the backup that had it is gone.
	AnsweredAnnotation = v1alpha1.Group + "/changes-answered"
	// AutoHoldPeriod is how long the last backup before a sharp change is held.
	AutoHoldPeriod = 30 * 24 * time.Hour
	// MaxAutoHolds is how many backups of one Schedule are held so at a time. A later change never ends an earlier hold.
	MaxAutoHolds = 5

	autoHoldPrefix = "automatic, until "
)

// AutoHoldEnd returns when a backup's hold ends by itself. A hold whose reason a user gave never does.
func AutoHoldEnd(b metav1.Object) (end time.Time, automatic bool) {
	rest, automatic := strings.CutPrefix(Hold(b), autoHoldPrefix)
	date, _, _ := strings.Cut(rest, ", ")
	end, err := time.Parse(time.RFC3339, date)
	return end, automatic && err == nil && wasAutoHeld(b)
}

// HasLapsed reports whether a backup has an automatic hold whose time is up.
func HasLapsed(b metav1.Object, now time.Time) bool {
	end, automatic := AutoHoldEnd(b)
	return automatic && !end.After(now)
}

func isAutoHeld(b metav1.Object, now time.Time) bool {
	end, automatic := AutoHoldEnd(b)
	return automatic && end.After(now)
}

func wasAutoHeld(b metav1.Object) bool { return b.GetAnnotations()[AutoHeldAnnotation] != "" }

// DueHold is an automatic hold that has yet to be written.
type DueHold struct {
	// Backup is to be held, as After has found a sharp change.
	Backup, After *v1alpha1.Backup
	Reason        string

	lastBefore string
}

// Place edits the annotations of Backup as it is stored. A hold that it has already stays as it is.
func (d DueHold) Place(stored *v1alpha1.Backup) {
	if Hold(stored) == "" {
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, v1alpha1.HoldAnnotation, d.Reason)
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, AutoHeldAnnotation, "true")
	}
}

// Answer edits the annotations of After as it is stored, once Place has been stored.
func (d DueHold) Answer(stored *v1alpha1.Backup) {
	if !isAnswered(stored, d.lastBefore) {
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, AnsweredAnnotation, strings.TrimSpace(stored.Annotations[AnsweredAnnotation]+" "+d.lastBefore))
	}
}

func isAnswered(after *v1alpha1.Backup, lastBefore string) bool {
	return slices.Contains(strings.Fields(after.Annotations[AnsweredAnnotation]), lastBefore)
}

// DueHolds returns the holds that the sharp changes in the cluster's scheduled backups call for, oldest first.
func (o Owner) DueHolds(backups []*v1alpha1.Backup, now time.Time) (due []DueHold) {
	for _, series := range o.scheduled(backups) {
		room := MaxAutoHolds
		for _, b := range series {
			if isAutoHeld(b, now) {
				room--
			}
		}
		for _, after := range slices.Backward(series) {
			end := Started(after).Add(AutoHoldPeriod)
			for _, change := range after.Status.SharpChanges {
				b, uid := lastBefore(series, change), change.LastBefore.UID
				if b == nil || isAnswered(after, uid) || !end.After(now) || slices.ContainsFunc(due, func(d DueHold) bool { return d.After == after && d.lastBefore == uid }) {
					continue
				}
				if Hold(b) == "" && !slices.ContainsFunc(due, func(d DueHold) bool { return d.Backup == b }) {
					if room--; room < 0 {
						continue
					}
				}
				reason := fmt.Sprintf("%s%s, as backup %s found a sharp change in %s: %s", autoHoldPrefix, end.UTC().Format(time.RFC3339), after.Name, change.Source, change.Message)
				due = append(due, DueHold{b, after, reason, uid})
			}
		}
	}
	return due
}

// scheduled returns the cluster's backups for each Schedule, newest first.
func (o Owner) scheduled(backups []*v1alpha1.Backup) map[string][]*v1alpha1.Backup {
	return BySchedule(newestFirst(slices.DeleteFunc(slices.Clone(backups), func(b *v1alpha1.Backup) bool { return ScheduleOf(b) == "" || !o.Owns(b) })))
}

// lastBefore makes do with an older backup if the one that a change names is gone. series is newest first.
func lastBefore(series []*v1alpha1.Backup, change v1alpha1.SharpChange) *v1alpha1.Backup {
	i := slices.IndexFunc(series, func(b *v1alpha1.Backup) bool { return isRecord(b, change.LastBefore.UID) })
	if i < 0 {
		i = slices.IndexFunc(series, func(b *v1alpha1.Backup) bool { return IsUsable(b) && Started(b).Before(change.LastBefore.Started.Time) })
	}
	if i < 0 {
		return nil
	}
	return series[i]
}

func isRecord(b *v1alpha1.Backup, uid string) bool { return string(b.UID) == uid || RecordOf(b) == uid }

// spareAroundChanges keeps retention from getting ahead of a hold. The record that makes the backup before it
// expire is the one that tells of the change, so there is no moment at which that backup is unprotected.
func (o Owner) spareAroundChanges(verdicts map[*v1alpha1.Backup]Verdict, backups []*v1alpha1.Backup, now time.Time) {
	spare := func(b *v1alpha1.Backup, reason string) {
		if v := verdicts[b]; v.Goes() {
			verdicts[b] = v.Spared(reason)
		}
	}
	for _, due := range o.DueHolds(backups, now) {
		spare(due.Backup, "the last before a sharp change")
		spare(due.After, "it tells of a sharp change")
	}
	for _, series := range o.scheduled(backups) {
		newest := Newest(series, now, IsUsable)
		for _, b := range series {
			if newest != nil && now.Sub(Started(newest)) < AutoHoldPeriod && slices.ContainsFunc(newest.Status.Undecided, func(uid string) bool { return isRecord(b, uid) }) {
				spare(b, "the last before an unusual change")
			}
		}
	}
	// Without a Schedule nothing is held, so that deleting a backup by name stays the way to dismiss a change.
	unscheduled := slices.DeleteFunc(newestFirst(backups), func(b *v1alpha1.Backup) bool { return ScheduleOf(b) != "" || !o.Owns(b) })
	for _, after := range unscheduled {
		if len(after.Status.SharpChanges)+len(after.Status.Undecided) == 0 || now.Sub(Started(after)) >= AutoHoldPeriod {
			continue
		}
		for _, b := range unscheduled {
			if slices.ContainsFunc(after.Status.SharpChanges, func(c v1alpha1.SharpChange) bool { return isRecord(b, c.LastBefore.UID) }) {
				spare(b, "the last before a sharp change")
				spare(after, "it tells of a sharp change")
			} else if !verdicts[after].Goes() && slices.ContainsFunc(after.Status.Undecided, func(uid string) bool { return isRecord(b, uid) }) {
				spare(b, "the last before an unusual change")
			}
		}
	}
}

// Alarms returns, by Schedule, a sharp change that nobody has dismissed by releasing its hold.
// One that could get no automatic hold counts until the Schedule's next backup.
func Alarms(backups []*v1alpha1.Backup, now time.Time) map[string]string {
	alarms := map[string]string{}
	for name, series := range Anyone().scheduled(backups) {
		if newest := Newest(series, now, IsUsable); newest != nil && now.Sub(Started(newest)) < AutoHoldPeriod {
			for _, change := range slices.Backward(newest.Status.SharpChanges) {
				if b := lastBefore(series, change); !isAnswered(newest, change.LastBefore.UID) || b != nil && Hold(b) != "" {
					alarms[name] = fmt.Sprintf("backup %s found a sharp change in %s", newest.Name, change)
				}
			}
		}
		for _, b := range series {
			if isAutoHeld(b, now) {
				alarms[name] = fmt.Sprintf("backup %s is held (%s)", b.Name, Hold(b))
			}
		}
	}
	return alarms
}
