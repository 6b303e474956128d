package catalog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

var now = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)

func nightly(name string, age time.Duration, phase v1alpha1.Phase) *v1alpha1.Backup {
	b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.ScheduleLabel: "nightly"}}}
	b.Status.Phase, b.Status.StartTimestamp, b.Status.ClusterUID = phase, new(metav1.NewTime(now.Add(-age))), "here"
	return b
}

func TestRetentionKeepsWhatARestoreChoosesAndWhatIsHeld(t *testing.T) {
	phases := []v1alpha1.Phase{v1alpha1.PhaseCompleted, v1alpha1.PhasePartiallyFailed, v1alpha1.PhaseFailed}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var backups []*v1alpha1.Backup
		for i := range 1 + random.IntN(8) {
			b := nightly(fmt.Sprint(i), time.Duration(random.IntN(12)-4)*30*time.Minute, phases[random.IntN(len(phases))])
			if backups = append(backups, b); random.IntN(5) == 0 {
				b.Annotations = map[string]string{v1alpha1.HoldAnnotation: ""}
			}
		}
		policies := Policies{"nightly": {Retention: v1alpha1.Retention{KeepLast: 1}, Zone: time.UTC}}
		var kept []*v1alpha1.Backup
		for _, v := range slices.Backward(DirectOwner(Cluster{UID: "here"}).Judge(backups, policies, now)) {
			if require.True(t, v.Keep || v.Backup.Annotations == nil, "seed %d", seed); v.Keep {
				kept = append(kept, v.Backup)
			}
		}
		for _, partial := range []bool{false, true} {
			spec := v1alpha1.RestoreSpec{ScheduleName: "nightly", AllowPartiallyFailed: partial}
			before, _ := ForRestore(backups, spec, "", now)
			after, _ := ForRestore(kept, spec, "", now)
			require.Same(t, before, after, "seed %d", seed)
			if good := Newest(backups, now, IsGood); good != nil && !partial {
				require.Same(t, good, before, "seed %d", seed)
			}
		}
	}
}

func TestAClockThatIsBehindStillFindsABackup(t *testing.T) {
	backups := []*v1alpha1.Backup{nightly("newer", -72*time.Hour, v1alpha1.PhaseCompleted), nightly("older", -48*time.Hour, v1alpha1.PhaseCompleted)}
	b, err := ForRestore(backups, v1alpha1.RestoreSpec{ScheduleName: "nightly"}, "", now)
	require.NoError(t, err)
	require.Equal(t, "newer", b.Name)
	require.Nil(t, Newest(backups, now, IsGood), "metrics must not count from it")
}

func TestAdoptionGivesADaysGrace(t *testing.T) {
	backups := []*v1alpha1.Backup{nightly("older", 72*time.Hour, v1alpha1.PhaseCompleted), nightly("newer", 48*time.Hour, v1alpha1.PhaseCompleted)}
	heir := &v1alpha1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{AdoptAnnotation: "here"}}}
	unnoted := OwnerAt(heir, Cluster{UID: "new"})
	heir.Status.Adopted = Adoptions(heir, now)
	require.Equal(t, heir.Status.Adopted, Adoptions(heir, now.Add(time.Hour)))
	for name, c := range map[string]struct {
		owner   Owner
		created time.Time
	}{
		"by a cluster": {owner: OwnerAt(heir, Cluster{UID: "new"})}, "by a Schedule": {DirectOwner(Cluster{UID: "here"}), now},
	} {
		policies := Policies{"nightly": {Retention: v1alpha1.Retention{KeepLast: 1}, Zone: time.UTC, Created: c.created}}
		want := Verdict{Backup: backups[0], Keep: true, Reason: "no rule keeps it", GraceUntil: now.Add(AdoptionGrace)}
		require.Equal(t, want, c.owner.Judge(backups, policies, now.Add(23*time.Hour))[1], name)
		require.False(t, c.owner.Judge(backups, policies, now.Add(AdoptionGrace))[1].Keep, name)
		require.True(t, unnoted.Judge(backups, policies, now.Add(AdoptionGrace))[1].Keep, "the grace begins when the operator has noted it")
	}
}

func TestWhenALostClustersBackupsExpire(t *testing.T) {
	backups := []*v1alpha1.Backup{nightly("older", 72*time.Hour, v1alpha1.PhaseCompleted), nightly("newer", 48*time.Hour, v1alpha1.PhaseCompleted)}
	heir := &v1alpha1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{
		CreationTimestamp: metav1.NewTime(now), Annotations: map[string]string{RecoveringAnnotation: "here/default", PredecessorAnnotation: "here/default"},
	}}
	policy := Policy{Retention: v1alpha1.Retention{KeepLast: 1}, Zone: time.UTC}
	oldest := func(cluster string) Verdict {
		return OwnerAt(heir, Cluster{UID: cluster}).Judge(backups, Policies{"nightly": policy}, now.Add(2*AdoptionGrace))[len(backups)-1]
	}
	require.Contains(t, oldest("new").Reason, "not made by this cluster")
	require.Equal(t, "the cluster is being recovered", oldest("here").Reason, "only the installation was lost")

	heir.Annotations = map[string]string{AdoptAnnotation: "here/default", PredecessorAnnotation: "here/default"}
	heir.Status.Adopted = Adoptions(heir, now)
	require.False(t, oldest("new").Keep)
	policy.Recovering = true
	require.Equal(t, "the cluster is being recovered", oldest("new").Reason)

	policy.Recovering, backups = false, append(backups, nightly("alive", -time.Hour, v1alpha1.PhaseCompleted))
	require.Contains(t, oldest("new").Reason, "not made by this cluster", "it was never lost")
}
