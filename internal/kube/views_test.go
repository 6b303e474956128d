package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestOpenShiftsViewsAreNoResourcesToBackUp(t *testing.T) {
	c, verbs := &Catalog{byName: map[schema.GroupResource]int{}}, []string{"list", "create"}
	c.add("project.openshift.io", "v1", []metav1.APIResource{{Name: "projectrequests", Verbs: verbs}, {Name: "projects", Verbs: verbs}})
	c.add("authorization.openshift.io", "v1", []metav1.APIResource{{Name: "rolebindings", Verbs: verbs}, {Name: "rolebindingrestrictions", Verbs: verbs}})
	require.Len(t, c.Resources, 1)
	require.Equal(t, "rolebindingrestrictions", c.Resources[0].Plural)
}
