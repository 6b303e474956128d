package operator

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/test/testenv"
)

// TestClient needs an API server, and no operator.
func TestClient(t *testing.T) {
	plane := testenv.NewControlPlaneWith(t, testenv.ControlPlaneOptions{WithoutControllers: true})
	cluster, err := kube.New(plane.REST)
	require.NoError(t, err)
	_, err = Find(t.Context(), cluster, "cofferdam")
	require.ErrorIs(t, err, ErrNotInstalled, "without the definitions")
	plane.InstallCRDs(t)
	_, err = Find(t.Context(), cluster, "cofferdam")
	require.ErrorIs(t, err, ErrNotInstalled, "with only the definitions")

	for name, test := range map[string]func(installation, *testing.T){
		"the wrong namespace is not taken for no operator": installation.wrongNamespace,
		"a namesake is neither changed nor deleted":        installation.namesake,
		"a refused location leaves no Secret":              installation.refusedLocation,
		"a change of key loses no key":                     installation.changeOfKey,
	} {
		t.Run(name, func(t *testing.T) {
			client, err := New(cluster, plane.Namespace(t))
			require.NoError(t, err)
			test(installation{client}, t)
		})
	}
}

type installation struct{ *Client }

func locationIn(bucket string) *v1alpha1.BackupStorageLocation {
	l := &v1alpha1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Name: bucket}}
	l.Spec.Provider, l.Spec.ObjectStorage.Bucket = v1alpha1.ProviderAWS, bucket
	return l
}

func (i installation) save(t *testing.T, l *v1alpha1.BackupStorageLocation, key string) error {
	return i.SaveLocation(t.Context(), l, service.Secrets{Key: key}, func() error { return i.Locations.Create(t.Context(), l) })
}

// entries returns what the namespace's only Secret holds.
func (i installation) entries(t *testing.T) map[string]string {
	t.Helper()
	secrets, err := i.Cluster.Typed.CoreV1().Secrets(i.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, secrets.Items, 1)
	entries := map[string]string{}
	for name, value := range secrets.Items[0].Data {
		entries[name] = string(value)
	}
	return entries
}

func (i installation) keyOf(t *testing.T, name string) string {
	t.Helper()
	l, err := i.Location(t.Context(), name)
	require.NoError(t, err)
	return i.entries(t)[l.Spec.EncryptionKey.Key]
}

func (i installation) wrongNamespace(t *testing.T) {
	require.NoError(t, i.save(t, locationIn("main"), "key"))
	_, err := Find(t.Context(), i.Cluster, i.Namespace)
	require.NoError(t, err)
	_, err = Find(t.Context(), i.Cluster, "shop")
	require.True(t, badinput.Is(err), "%v", err)
	require.NotErrorIs(t, err, ErrNotInstalled)
	require.ErrorContains(t, err, i.Namespace)
}

func (i installation) namesake(t *testing.T) {
	ctx, old := t.Context(), locationIn("main")
	require.NoError(t, i.save(t, old, "key"))
	require.NoError(t, i.Locations.Remove(ctx, old))
	require.NoError(t, i.save(t, locationIn("main"), "key"))

	require.Error(t, i.Locations.Annotate(ctx, old.DeepCopy(), "note", "stale"))
	require.Error(t, i.Locations.Remove(ctx, old))
	current, err := i.Locations.Get(ctx, "main")
	require.NoError(t, err)
	require.Empty(t, current.Annotations)
}

func (i installation) refusedLocation(t *testing.T) {
	require.NoError(t, i.save(t, locationIn("main"), "first"))
	require.True(t, badinput.Is(i.save(t, locationIn("main"), "second")))
	require.Equal(t, map[string]string{keyEntry: "first"}, i.entries(t))
}

func (i installation) changeOfKey(t *testing.T) {
	main, other := locationIn("main"), locationIn("other")
	require.NoError(t, i.save(t, main, "old"))
	other.Spec.EncryptionKey = main.Spec.EncryptionKey
	require.NoError(t, i.save(t, other, ""))

	killed := errors.New("killed")
	require.ErrorIs(t, i.ChangeKey(t.Context(), main, "new", func() error { return killed }), killed)
	require.Equal(t, map[string]string{keyEntry: "old", pendingKey(main).Key: "new"}, i.entries(t), "the repository may have either")

	require.NoError(t, i.ChangeKey(t.Context(), main, "new", func() error { return nil }))
	require.Equal(t, "new", i.keyOf(t, "main"))
	require.Equal(t, "old", i.keyOf(t, "other"), "it shared the entry, and is another repository")
	require.NotContains(t, i.entries(t), pendingKey(main).Key)
}
