// Package admission is the webhook that vouches for the authors of tenants' objects and of Logins.
//
// Whoever can reach the server can call it too, so its answers hold nothing secret. They count only because the API server asks.
package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

type webhook struct {
	*shared.Operator

	// self is the operator's user name.
	self   string
	server v1alpha1.LoginServer
}

// Register serves the two steps of admission. The second refuses what a later webhook has changed of the first one's work.
func Register(ctx context.Context, mux *http.ServeMux, o *shared.Operator, certificate []byte) error {
	review, err := o.Env.Cluster.Typed.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("find out the operator's user name: %w", err)
	}
	w := webhook{o, review.Status.UserInfo.Username, v1alpha1.LoginServer{Namespace: o.Env.Namespace, URL: o.ServerURL, Certificate: string(certificate)}}
	large := semaphore.NewWeighted(largeAtOnce)
	for path, handle := range map[string]admission.HandlerFunc{"mutate": w.mutate, "validate": w.validate} {
		mux.Handle("POST /admission/"+path, bounded(large, &admission.Webhook{Handler: handle}))
	}
	return nil
}

const (
	largeRequest = 256 << 10
	largeAtOnce  = 4
)

// bounded keeps strangers from filling the memory. Only large requests queue, so strangers cannot hold up the usual ones.
func bounded(large *semaphore.Weighted, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(shared.RequestTimeout)) // A connection that is gone fails the read.
		if r.ContentLength < 0 || r.ContentLength > largeRequest {
			ctx, cancel := context.WithTimeout(r.Context(), shared.RequestTimeout)
			defer cancel()
			if large.Acquire(ctx, 1) != nil {
				http.Error(w, "too many large requests", http.StatusTooManyRequests)
				return
			}
			defer large.Release(1)
		}
		next.ServeHTTP(w, r)
	})
}

func (w webhook) mutate(ctx context.Context, request admission.Request) admission.Response {
	// What applies or restores objects gives each a name. It must not log in for whoever wrote the manifest.
	if request.Kind.Kind == v1alpha1.LoginKind && request.Operation == admissionv1.Create && request.Name != "" {
		return admission.Denied("a Login takes generateName, and no name")
	}
	patch, err := w.changes(ctx, request)
	if err != nil {
		return refusal(err)
	}
	return admission.Patched("", patch...)
}

func (w webhook) validate(ctx context.Context, request admission.Request) admission.Response {
	patch, err := w.changes(ctx, request)
	if err == nil && len(patch) > 0 {
		err = badinput.Errorf("another webhook has changed %s, or Cofferdam's own was not called", patch[0].Path)
	}
	if err != nil {
		return refusal(err)
	}
	return admission.Allowed("")
}

func refusal(err error) admission.Response {
	if badinput.Is(err) {
		return admission.Errored(http.StatusBadRequest, err)
	}
	return admission.Errored(http.StatusInternalServerError, err)
}

// changes returns what the object still needs.
func (w webhook) changes(ctx context.Context, request admission.Request) (patch []jsonpatch.Operation, err error) {
	isLogin := request.Kind.Kind == v1alpha1.LoginKind
	if request.UserInfo.Username == w.self && !isLogin {
		return nil, nil // It copies a Schedule's author, and restores objects with theirs.
	}
	var object, old metav1.PartialObjectMetadata
	if err := json.Unmarshal(request.Object.Raw, &object); err != nil {
		return nil, badinput.Mark(err)
	}
	_ = json.Unmarshal(request.OldObject.Raw, &old) // There is none at creation.
	voucher, err := w.Voucher(ctx, request.Namespace)
	if err != nil {
		return nil, err
	}
	authors := request.Operation == admissionv1.Create
	if isLogin {
		if stamp := tenant.StampOf(&object); request.Namespace != w.Env.Namespace && stamp.Voucher != "" && stamp.Voucher != voucher {
			return nil, nil // Another installation has its home here. Its stamp is worth nothing to this one.
		}
		patch, err = w.completeLogin(request, object)
	} else {
		authors, err = w.judge(ctx, request, voucher)
	}
	stamp := old.Annotations[v1alpha1.AuthorAnnotation]
	if authors {
		stamp = tenant.Stamp{UserInfo: request.UserInfo, Voucher: voucher}.String()
	}
	if object.Annotations[v1alpha1.AuthorAnnotation] != stamp {
		patch = append(patch, jsonpatch.NewOperation("add", "/metadata/annotations", labels.Merge(object.Annotations, labels.Set{v1alpha1.AuthorAnnotation: stamp})))
	}
	return patch, err
}

func (w webhook) completeLogin(request admission.Request, object metav1.PartialObjectMetadata) (patch []jsonpatch.Operation, err error) {
	var login v1alpha1.Login
	if err := json.Unmarshal(request.Object.Raw, &login); err != nil || request.Operation != admissionv1.Create {
		return nil, badinput.Mark(err)
	}
	if login.Spec.Server != w.server {
		patch = append(patch, jsonpatch.NewOperation("add", "/spec/server", w.server))
	}
	if inNoBackup := labels.Merge(object.Labels, labels.Set{mark.Temporary: "true", policy.ExcludeLabel: "true"}); !labels.Equals(inNoBackup, object.Labels) {
		patch = append(patch, jsonpatch.NewOperation("add", "/metadata/labels", inNoBackup))
	}
	return patch, nil
}

// judge reports whether the request makes its user the object's author. It refuses a spec that a tenant may not have.
func (w webhook) judge(ctx context.Context, request admission.Request, voucher types.UID) (authors bool, err error) {
	creates := request.Operation == admissionv1.Create
	switch request.Kind.Kind {
	case v1alpha1.BackupKind:
		if !creates {
			return false, nil
		}
		b, faulty := tenant.Decode[v1alpha1.Backup](request.Object.Raw)
		if err = faulty; err == nil {
			_, err = tenant.ConfineBackup(request.Namespace, b.Spec)
		}
	case v1alpha1.RestoreKind:
		if !creates {
			return false, nil
		}
		r, faulty := tenant.Decode[v1alpha1.Restore](request.Object.Raw)
		if err = faulty; err == nil {
			_, err = tenant.ConfineRestore(request.Namespace, r.Spec)
		}
	case v1alpha1.ScheduleKind:
		if authors, err = judgeSchedule(request, voucher); err == nil {
			return authors, nil
		}
	default:
		return false, badinput.Mark(errors.ErrUnsupported)
	}
	if err != nil { // Another installation's administrators may ask for more.
		if namespace, lookErr := w.Env.Cluster.Typed.CoreV1().Namespaces().Get(ctx, request.Namespace, metav1.GetOptions{}); lookErr == nil && !tenant.CanBe(namespace) {
			return true, nil
		}
	}
	return true, err
}

// judgeSchedule gives a Schedule to whoever changes what it does, or touches its annotation. Pausing it does not,
// and neither does a label that some controller adds.
func judgeSchedule(request admission.Request, voucher types.UID) (authors bool, err error) {
	s, err := tenant.Decode[v1alpha1.Schedule](request.Object.Raw)
	if err != nil {
		return true, err
	}
	if old, faulty := tenant.Decode[v1alpha1.Schedule](request.OldObject.Raw); faulty == nil {
		if tenant.StampOf(old).IsVouchedBy(voucher) {
			old.Spec.Paused, old.Spec.SkipImmediately = s.Spec.Paused, s.Spec.SkipImmediately
		}
		if equality.Semantic.DeepEqual(old.Spec, s.Spec) {
			return s.Annotations[v1alpha1.AuthorAnnotation] != old.Annotations[v1alpha1.AuthorAnnotation], nil
		}
	}
	_, err = tenant.ConfineBackup(request.Namespace, s.Spec.Template)
	return true, err
}
