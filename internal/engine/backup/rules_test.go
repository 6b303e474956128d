package backup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

func TestABadSpecIsRefusedBeforeAnythingRuns(t *testing.T) {
	for name, spoil := range map[string]func(*v1alpha1.Backup){
		"name":        func(b *v1alpha1.Backup) { b.Name = "Shop/1" },
		"ttl":         func(b *v1alpha1.Backup) { b.Spec.TTL = &metav1.Duration{Duration: -time.Hour} },
		"movers":      func(b *v1alpha1.Backup) { b.Spec.Mover.PerNode = -1 },
		"glob":        func(b *v1alpha1.Backup) { b.Spec.ExcludedPaths = []string{"cache/["} },
		"mover label": func(b *v1alpha1.Backup) { b.Spec.Mover.Labels = map[string]string{"a b": "c"} },
	} {
		b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
		require.NoError(t, Validate(b))
		spoil(b)
		require.True(t, badinput.Is(Validate(b)), name)
	}
}

func TestEveryObjectThatIsPassedOverHasItsReason(t *testing.T) {
	for metadata, want := range map[string]v1alpha1.Reason{
		`"name":"plain"`: "",
		`"labels":{"` + policy.ExcludeLabel + `":"false"}`: "",
		`"labels":{"` + policy.ExcludeLabel + `":"True"}`:  v1alpha1.ReasonExcludeLabel,
		`"labels":{"` + mark.Temporary + `":"true"}`:       v1alpha1.ReasonTransient,
		`"deletionTimestamp":"2026-01-01T00:00:00Z"`:       v1alpha1.ReasonBeingDeleted,
	} {
		result, skipped := passOver(schema.GroupResource{Resource: "configmaps"}, kube.ParseObject(`{"metadata":{`+metadata+`}}`))
		require.Equal(t, want, result.Reason, metadata)
		require.Equal(t, want != "", skipped, metadata)
	}
}

func TestAClaimKeepsItsDataSourceUnlessARestoreMadeThat(t *testing.T) {
	for source, kept := range map[string]bool{"golden": true, "cofferdam-snapshot-abc": false} {
		claim := kube.ParseObject(`{"metadata":{"name":"data"},"spec":{"dataSource":{"name":"` + source + `"},"dataSourceRef":{"name":"` + source + `"}}}`)
		captured := withoutTemporaryChanges(kube.Claims, claim)
		require.Equal(t, kept, captured.Get("spec.dataSource").Exists(), source)
		require.Equal(t, kept, captured.Get("spec.dataSourceRef").Exists(), source)
	}
}
