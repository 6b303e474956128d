package shared

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

// Right is something that RBAC can grant in a namespace.
type Right struct{ Verb, Group, Resource, Subresource string }

// The rights that the operator asks about.
var (
	ListBackups    = Right{"list", v1alpha1.Group, "backups", ""}
	ReadContents   = Right{"get", v1alpha1.Group, "backups", "contents"}
	CreateBackups  = Right{"create", v1alpha1.Group, "backups", ""}
	CreateRestores = Right{"create", v1alpha1.Group, "restores", ""}
	// ReachData is how kubectl gets at what volumes hold.
	ReachData = Right{"create", "", "pods", "exec"}
)

func (r Right) String() string { return r.Verb + " " + path.Join(r.Resource, r.Subresource) }

// ErrForbidden is wrapped by the error for a right that a user lacks.
var ErrForbidden = errors.New("may not")

// User is someone whose rights can be asked about.
type User struct {
	authenticationv1.UserInfo

	cluster *kube.Cluster
}

// User takes it on trust who that is.
func (o *Operator) User(info authenticationv1.UserInfo) User { return User{info, o.Env.Cluster} }

// May asks the API server. An empty namespace means all of them.
func (u User) May(ctx context.Context, namespace string, r Right) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	question := authorizationv1.SubjectAccessReviewSpec{
		User: u.Username, UID: u.UID, Groups: u.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: r.Verb, Group: r.Group, Resource: r.Resource, Subresource: r.Subresource},
	}
	for key, values := range u.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	review, err := u.cluster.Typed.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: question}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("ask whether %s may %s: %w", u.Username, r, err)
	}
	return review.Status.Allowed, nil
}

// Require returns a usage error unless the user has a right.
func (u User) Require(ctx context.Context, namespace string, r Right) error {
	may, err := u.May(ctx, namespace, r)
	if may || err != nil {
		return err
	}
	return badinput.Errorf("%s %w %s in namespace %s", u.Username, ErrForbidden, r, namespace)
}

// CheckAccount is needed since the roles that were bound to a ServiceAccount outlive it.
func (u User) CheckAccount(ctx context.Context) error {
	name, isAccount := strings.CutPrefix(u.Username, "system:serviceaccount:")
	if !isAccount {
		return nil
	}
	namespace, name, _ := strings.Cut(name, ":")
	account, err := u.cluster.Typed.CoreV1().ServiceAccounts(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && u.UID != "" && account.UID != types.UID(u.UID) {
		return badinput.Errorf("%s has been deleted, and so %w do anything", u.Username, ErrForbidden)
	}
	return err
}

// LoginLife is how long a Login may wait for its client.
const LoginLife = 5 * time.Minute

// Voucher returns what a true stamp has in a namespace. It is empty while this installation's admission does not guard that.
func (o *Operator) Voucher(ctx context.Context, namespace string) (types.UID, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	name := install.TenantsWebhook
	if namespace == o.Env.Namespace {
		name = install.HomeWebhook(namespace)
	}
	guard, err := o.Env.Cluster.Typed.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
	if err != nil || guard.Labels[install.HomeLabel] != o.Env.Namespace {
		return "", kube.IgnoreNotFound(err)
	}
	return guard.UID, nil
}
