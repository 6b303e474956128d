package doctor

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// trials are the movers that runs make, each with what it is for.
var trials = []struct {
	purpose string
	mover.Trial
}{
	{"back up a claim", mover.Trial{Operation: agent.Backup, InUse: true}},
	{"back up a snapshot", mover.Trial{Operation: agent.Backup, Snapshot: true}},
	{"back up a raw block claim", mover.Trial{Operation: agent.Backup, Block: true}},
	{"take a last round", mover.Trial{Operation: agent.LastRound}},
	{"restore a claim", mover.Trial{Operation: agent.Restore}},
	{"restore a raw block claim", mover.Trial{Operation: agent.Restore, Block: true}},
}

// checkAdmission sends the pods of backups and restores as dry runs.
func (d *doctor) checkAdmission(ctx context.Context, t target) {
	found, pods := d.of(Admission, t.location), t.env.Rehearse(repository.Run{Kind: "Doctor", Name: "admission", UID: "admission"}, t.dataPath)
	var lacks mover.Confinement
	for _, trial := range trials {
		confinement, err := pods.Mover(ctx, trial.Trial)
		if err != nil {
			found.fail("Let namespace "+t.env.Namespace+" have pods of the Pod Security level baseline, and Cofferdam create PersistentVolumes.",
				"no mover could %s: %v", trial.purpose, err)
			return
		}
		if !trial.Block {
			lacks.NoHostPaths, lacks.NoSysAdmin = lacks.NoHostPaths || confinement.NoHostPaths, lacks.NoSysAdmin || confinement.NoSysAdmin
		}
	}
	var limits []string
	if lacks.NoHostPaths {
		limits = append(limits, "with no host path they cannot pause a database, nor reach an emptyDir")
	}
	if lacks.NoSysAdmin {
		limits = append(limits, "with no SYS_ADMIN they leave out trusted.* extended attributes")
	}
	// Most policies cover every namespace. A backup's dry run asks about its own.
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "trial"}}
	switch err := pods.Holder(ctx, claim, nil); {
	case err != nil:
		found.warn("Try a dry run of each application's backup and restore.", "a restore needs a holder beside each claim, and %v", err)
	case len(limits) > 0:
		found.warn("Give databases snapshots, hooks or dumps, or exempt namespace "+t.env.Namespace+" from the policy.",
			"movers are admitted, but %s", strings.Join(limits, ", and "))
	default:
		found.ok("the pods of backups and restores are admitted")
	}
}
