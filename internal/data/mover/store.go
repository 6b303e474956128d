package mover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/proxy"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// store is what the run has learnt of how movers reach one repository.
type store struct {
	repo *repository.Repository
	// proxy is the one for movers. It travels in their Secret, as it may have a password.
	proxy proxy.Settings
	// temporary is set if this process's credentials lapse.
	temporary bool
	// account is set for as long as movers are believed to be able to sign in with it.
	account atomic.Pointer[corev1.ServiceAccount]
	// opened is set once a mover has opened the repository.
	opened atomic.Bool
	// answered is when this process first reached the store after a mover could not.
	answered atomic.Pointer[time.Time]
}

func (s *store) relayed() bool { return s.repo.Config().Location.IsDirectory() }

type stores struct {
	mu     sync.Mutex
	byRepo map[*repository.Repository]*store
}

// storeOf returns the store of a repository, or of Config.Repo for nil.
func (r *Runner) storeOf(ctx context.Context, repo *repository.Repository) (*store, error) {
	repo = cmp.Or(repo, r.config.Repo)
	r.stores.mu.Lock()
	defer r.stores.mu.Unlock()
	if s := r.stores.byRepo[repo]; s != nil {
		return s, nil
	}
	config, err := r.config.repositoryForPods(ctx, repo)
	if err != nil {
		return nil, err
	}
	given := config.Credentials
	s := &store{repo: repo, temporary: given.S3.SessionToken+given.GCS.AccessToken+given.Azure.AccessToken != ""}
	if !s.relayed() {
		s.proxy = location.ProxyFor(ctx, r.client, config.Proxy, config.Location.Endpoint())
	}
	if s.temporary {
		account, err := r.client.CoreV1().ServiceAccounts(r.config.Namespace).Get(ctx, ServiceAccount, metav1.GetOptions{})
		if err == nil {
			s.account.Store(account)
		} else if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return nil, transientf("look for ServiceAccount %s: %w", ServiceAccount, err)
		}
	}
	r.stores.byRepo[repo] = s
	return s, nil
}

// signInWith lets the cloud give a pod the identity of a ServiceAccount. It brings tokens of its
// own, so the pod still gets none for the API.
func signInWith(pod *corev1.PodTemplateSpec, account *corev1.ServiceAccount) error {
	pod.Spec.ServiceAccountName = account.Name
	if account.Annotations["azure.workload.identity/client-id"] != "" {
		pod.Labels["azure.workload.identity/use"] = "true"
	}
	return errors.Join(addMissing(pod.Labels, account, PodLabelsAnnotation), addMissing(pod.Annotations, account, PodAnnotationsAnnotation))
}

func addMissing(to map[string]string, account *corev1.ServiceAccount, annotation string) error {
	var more map[string]string
	if err := json.Unmarshal([]byte(cmp.Or(account.Annotations[annotation], "{}")), &more); err != nil {
		return setupf("annotation %s of ServiceAccount %s must be a JSON object of strings: %w", annotation, account.Name, err)
	}
	for key, value := range more {
		if _, ours := to[key]; !ours {
			to[key] = value
		}
	}
	return nil
}

var errCredentialsExpired = errors.New("the mover's temporary credentials have lapsed")

// judgeAccess decides what follows from the error of a mover that was launched at that time.
func (r *Runner) judgeAccess(ctx context.Context, o order, launched time.Time, err error) error {
	s := o.store
	if s == nil || s.relayed() {
		return err
	}
	refused, unopened := errors.Is(err, repository.ErrRefused), errors.Is(err, agent.ErrCannotOpen)
	switch {
	case refused && o.account != nil:
		s.account.Store(nil)
		return transientf("movers cannot sign in as ServiceAccount %s, so they get this process's temporary credentials: %w", ServiceAccount, err)
	case refused && s.temporary && !unopened:
		return transientf("%w: %w", errCredentialsExpired, err)
	case !unopened:
		return err
	case !refused && !s.opened.Load() && s.mayHaveBeenDown(ctx, launched):
		return transientError{err}
	case s.proxy.IsSet():
		return setupf("%w (if pods reach the store at another address, set %s; if through another proxy or none, set %s)", err, option.PodEndpoint, proxy.PodVariable)
	default:
		return setupf("%w (if pods reach the store at another address, set %s)", err, option.PodEndpoint)
	}
}

// mayHaveBeenDown tells an outage from an address that pods cannot reach. It waits until this
// process reaches the store, and only a mover launched after that proves the address wrong.
func (s *store) mayHaveBeenDown(ctx context.Context, launched time.Time) bool {
	if answered := s.answered.Load(); answered != nil {
		return launched.Before(*answered)
	}
	if s.repo.Refresh(ctx) != nil {
		return false
	}
	s.answered.CompareAndSwap(nil, new(time.Now()))
	return true
}
