package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/service/wire"
)

const (
	sessionLife = 15 * time.Minute
	// readerTrust is how long the reads of a volume go by one check of rights, which costs about as much as a read.
	readerTrust = 2 * time.Second
)

type volumeReader struct{ namespace, token, session string }

var errUnknownUser = errors.New("the server does not know who you are")

// rule says who may ask for an operation.
type rule struct {
	// open needs no credentials.
	open bool
	// tenant is the right that a tenant needs. Without one, the operation is for administrators.
	tenant      shared.Right
	onlyTenants bool
	// changes asks an administrator for the right to create Restores, with which one can do anything. Otherwise reading contents will do.
	changes bool
	// ofVolume is for the many short requests that read an open volume.
	ofVolume bool
	// data also asks a tenant for the right that reaches volumes.
	data bool
	// body, if set, takes the place of wire.MaxRequest.
	body int64
}

var (
	anyone       = rule{open: true, body: 4 << 10}
	status       = rule{tenant: shared.ListBackups}
	contents     = rule{tenant: shared.ReadContents}
	data         = rule{tenant: shared.ReadContents, data: true}
	volumeData   = rule{tenant: shared.ReachData, ofVolume: true}
	adminReads   = rule{}
	adminChanges = rule{changes: true}
)

type session struct {
	namespace string
	user      authenticationv1.UserInfo
}

// letIn finds out who asks, and then waits for their turn.
func (c *call) letIn(in *http.Request, r rule) (leave func(), err error) {
	ctx := in.Context()
	if len(validation.IsDNS1123Label(c.namespace)) > 0 {
		return nil, badinput.Errorf("%q cannot name a namespace", c.namespace)
	}
	if r.open {
		return func() {}, nil
	}
	user, err := c.authenticate(in)
	if err != nil {
		return nil, err
	}
	c.User = c.Operator.User(user)
	if !r.ofVolume && !c.limits.allow(user.Username) {
		return nil, fmt.Errorf("%w: one user may send %d requests a second", errBusy, requestRate)
	}
	reader := volumeReader{c.namespace, in.Header.Get("Authorization"), in.Header.Get(wire.SessionHeader)}
	if guest, recent := c.readers.Get(reader); recent && r.ofVolume {
		c.guest = guest.(*shared.Guest)
	} else if err := c.authorize(ctx, r); err != nil {
		return nil, err
	} else if r.ofVolume {
		c.readers.Add(reader, c.guest, readerTrust)
	}
	return c.limits.enter(ctx, c.namespace, r.ofVolume)
}

func (c *call) authenticate(in *http.Request) (user authenticationv1.UserInfo, _ error) {
	token, hasToken := strings.CutPrefix(in.Header.Get("Authorization"), "Bearer ")
	if !hasToken {
		if found, _ := c.sessions.Get(in.Header.Get(wire.SessionHeader)); found != nil && found.(session).namespace == c.namespace {
			return found.(session).user, nil
		}
		return user, fmt.Errorf("%w: give a bearer token, or a session of this namespace that has not ended", errUnknownUser)
	}
	err := c.limits.asStranger(in.Context(), func(ctx context.Context) error {
		question := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		review, err := c.Env.Cluster.Typed.AuthenticationV1().TokenReviews().Create(ctx, question, metav1.CreateOptions{})
		if user = review.Status.User; err == nil && !review.Status.Authenticated {
			return fmt.Errorf("%w: the cluster does not accept the token", errUnknownUser)
		}
		return err
	})
	return user, err
}

// authorize asks the API server each time, so that a right ends when it is taken away.
func (c *call) authorize(ctx context.Context, r rule) error {
	if err := c.CheckAccount(ctx); err != nil {
		return err
	}
	if c.namespace == c.Env.Namespace {
		if r.onlyTenants {
			return badinput.Errorf("%s is only for tenants", c.op)
		}
		return c.requireAdmin(ctx, r.changes)
	}
	if r.tenant == (shared.Right{}) {
		return badinput.Errorf("a tenant %w ask for %s, which is for administrators", shared.ErrForbidden, c.op)
	}
	// The right comes first, so that a stranger does not learn which namespaces there are.
	if err := c.Require(ctx, c.namespace, r.tenant); err != nil {
		return err
	}
	if r.data {
		if err := c.Require(ctx, c.namespace, shared.ReachData); err != nil {
			return fmt.Errorf("%w, and so may not read volumes or dumps", err)
		}
	}
	t, err := c.Tenancy(ctx, c.namespace)
	if t == nil {
		return cmp.Or(err, badinput.Errorf("namespace %s has no self-service", c.namespace))
	}
	c.guest = c.Guest(t, c.UserInfo)
	return nil
}

func (c *call) requireAdmin(ctx context.Context, changes bool) error {
	if err := c.Require(ctx, c.namespace, shared.CreateRestores); changes || !errors.Is(err, shared.ErrForbidden) {
		return err
	}
	return c.Require(ctx, c.namespace, shared.ReadContents)
}

func signIn(ctx context.Context, c *call, credentials wire.Credentials, _ func(wire.None) error) (made wire.Session, _ error) {
	var user authenticationv1.UserInfo
	err := c.limits.asStranger(ctx, func(ctx context.Context) (err error) {
		user, err = c.useLogin(ctx, credentials)
		return err
	})
	if err != nil {
		return made, err
	}
	if c.User = c.Operator.User(user); c.namespace == c.Env.Namespace {
		err = c.requireAdmin(ctx, false)
	} else {
		err = c.Require(ctx, c.namespace, shared.ReadContents)
	}
	if err != nil && !errors.Is(err, shared.ErrForbidden) {
		return made, err
	}
	made = wire.Session{Token: rand.Text(), MayRead: err == nil}
	c.sessions.Add(made.Token, session{c.namespace, user}, sessionLife)
	return made, nil
}

// useLogin returns a Login's author. Of several who show its secret, only the one whose deletion succeeds gets in.
func (c *call) useLogin(ctx context.Context, credentials wire.Credentials) (none authenticationv1.UserInfo, _ error) {
	refused := fmt.Errorf("%w: no unused Login of this name has this secret", errUnknownUser)
	if len(validation.IsDNS1123Subdomain(credentials.Login)) > 0 {
		return none, refused
	}
	var login v1alpha1.Login
	if err := c.Live.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: credentials.Login}, &login); err != nil {
		return none, cmp.Or(client.IgnoreNotFound(err), refused)
	}
	voucher, err := c.Voucher(ctx, c.namespace)
	stamp, hash := tenant.StampOf(&login), fmt.Sprintf("%x", sha256.Sum256([]byte(credentials.Secret)))
	// A finalizer would let it be used again.
	if err != nil || hash != login.Spec.SecretHash || !stamp.IsVouchedBy(voucher) || len(login.Finalizers) > 0 || time.Since(login.CreationTimestamp.Time) > shared.LoginLife {
		return none, cmp.Or(err, refused)
	}
	err = c.Client.Delete(ctx, &login, client.Preconditions{UID: &login.UID, ResourceVersion: &login.ResourceVersion})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return none, refused
	}
	return stamp.UserInfo, err
}
