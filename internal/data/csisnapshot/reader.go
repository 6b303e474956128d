package csisnapshot

import (
	"context"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// A SnapshotMetadata service takes only a ServiceAccount's token, for an audience of its own choosing. So it gets that of
// the reader: an account that may do nothing but read the VolumeSnapshots of Cofferdam's namespace.
const (
	readerName      = "cofferdam-snapshot-reader"
	componentReader = "snapshot-reader"
	// tokenLife outlasts the start of a mover.
	tokenLife = time.Hour
)

var (
	roles        = resourceOf(rbacv1.GroupName, "v1", "Role", "roles")
	roleBindings = resourceOf(rbacv1.GroupName, "v1", "RoleBinding", "rolebindings")
	accounts     = resourceOf("", "v1", rbacv1.ServiceAccountKind, "serviceaccounts")
)

// readerToken makes the reader if there is none.
func (c client) readerToken(ctx context.Context, home, audience string) (string, error) {
	ask := func() (*authenticationv1.TokenRequest, error) {
		return c.Typed.CoreV1().ServiceAccounts(home).CreateToken(ctx, readerName, &authenticationv1.TokenRequest{
			Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}, ExpirationSeconds: new(int64(tokenLife.Seconds()))},
		}, metav1.CreateOptions{})
	}
	answer, err := ask()
	if apierrors.IsNotFound(err) {
		if err = c.createReader(ctx, home); err == nil {
			answer, err = ask()
		}
	}
	if err != nil {
		return "", fmt.Errorf("get a token for the driver's SnapshotMetadata service: %w", err)
	}
	return answer.Status.Token, nil
}

// createReader makes the account last, so that one which exists has its right.
func (c client) createReader(ctx context.Context, home string) error {
	meta := metav1.ObjectMeta{Namespace: home, Name: readerName, Labels: map[string]string{
		mark.Temporary: "true", mark.ManagedBy: mark.Product, mark.Component: componentReader,
	}}
	for _, part := range []struct {
		resource
		object runtime.Object
	}{
		{roles, &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{singleGroup}, Resources: []string{VolumeSnapshots.Resource}, Verbs: []string{"get"}},
		}}},
		{roleBindings, &rbacv1.RoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: roles.Kind, Name: readerName},
			Subjects: []rbacv1.Subject{{Kind: accounts.Kind, Namespace: home, Name: readerName}},
		}},
		{accounts, &corev1.ServiceAccount{ObjectMeta: meta, AutomountServiceAccountToken: new(false)}},
	} {
		if _, err := c.create(ctx, part.named(home, readerName), part.object); err != nil {
			return err
		}
	}
	return nil
}

// RemoveReader removes the account that asks drivers for changed blocks, and names its objects.
func RemoveReader(ctx context.Context, cluster *kube.Cluster, home string) (removed []string, err error) {
	c := client{cluster}
	for _, r := range []resource{accounts, roleBindings, roles} {
		object, err := c.find(ctx, r.named(home, readerName))
		if err == nil && object.Label(mark.Component) == componentReader {
			removed, err = append(removed, strings.ToLower(r.Kind)+"/"+readerName), c.delete(ctx, r.named(home, readerName))
		}
		if err != nil {
			return removed, err
		}
	}
	return removed, nil
}
