package operator

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// MoveRepository implements service.Repositories. The operator does the work, and carries on if the caller leaves.
func (s *Service) MoveRepository(ctx context.Context, move service.Move) (result repository.MoveResult, err error) {
	l, err := s.client.Location(ctx, s.options.Location)
	if err == nil {
		err = checkAccess(l)
	}
	if err != nil {
		return result, err
	}
	current, err := location.Config(ctx, s.client.Cluster.Typed, l)
	if err != nil {
		return result, err
	}
	next, secrets, err := movedLocation(l, move)
	if err != nil {
		return result, err
	}
	if location.Place(next.Spec) == location.Place(l.Spec) {
		if l.Status.Move.LastSuccess == nil || cmp.Or(secrets.Key, current.Password) != current.Password {
			return result, badinput.Errorf("location %s is at %s itself: choose an empty or new bucket or prefix", l.Name, move.Target.Location.Place())
		}
		s.noticef("Location %s has moved there already.", l.Name)
		return repository.MoveResult{Backups: l.Status.Backups}, nil
	}
	move.WarnOfSameKey(s.options.Observer, current.Password)
	if err := s.requestMove(ctx, l, next, secrets, move); err != nil {
		return result, err
	}
	s.warnIfDown(ctx)
	s.noticef("The operator is moving location %s, and goes on if you stop waiting.", l.Name)
	if l, err = s.awaitMove(ctx, l); err != nil {
		return result, err
	}
	s.noticef("Location %s has its key in Secret %s. If Helm or Git writes the location, change it there now.", l.Name, l.Spec.EncryptionKey.Name)
	if copyTo := l.Spec.Maintenance.CopyTo; copyTo != "" && move.RotateKey {
		s.noticef("Its copy takes no more backups unless it is rotated too: run this with %s %s.", option.StorageLocation, copyTo)
	}
	s.noticef("The operator %s.", l.Status.Move.Message)
	return repository.MoveResult{Backups: l.Status.Backups}, nil
}

// movedLocation returns l as it is to be, but for new Secrets. Credentials go only to the server that they are for.
func movedLocation(l *v1alpha1.BackupStorageLocation, move service.Move) (next *v1alpha1.BackupStorageLocation, secrets service.Secrets, err error) {
	store, err := location.FromURL(move.Target.Location)
	if err != nil {
		return nil, secrets, err
	}
	old := l.Spec
	sameServer := store.Provider == old.Provider && store.Config.StorageAccount == old.Config.StorageAccount &&
		slices.Contains([]string{location.Endpoint(old), cmp.Or(old.Config.PublicURL, location.Endpoint(old))}, location.Endpoint(store))
	if sameServer {
		location.KeepServer(&store, old)
	}
	if move.Target.CABundle != nil {
		store.ObjectStorage.CACert, store.ObjectStorage.CACertRef = move.Target.CABundle, nil
	}
	if move.PodEndpoint != "" {
		location.SetPodEndpoint(&store, move.PodEndpoint)
	}
	secrets.Key = move.Target.Password
	switch {
	case !reflect.ValueOf(move.Target.Credentials).IsZero():
		store.Config.Profile = ""
		secrets.Credentials, err = location.CredentialsFile(move.Target)
	case !sameServer && old.Credential != nil:
		err = badinput.Errorf("%s is on another server than location %s: give its credentials with %s", move.Target.Location, l.Name, option.ToCredentialsFile)
	}
	next = l.DeepCopy()
	next.Spec.Provider, next.Spec.ObjectStorage, next.Spec.Config = store.Provider, store.ObjectStorage, store.Config
	return next, secrets, err
}

// requestMove leaves l as it was saved.
func (s *Service) requestMove(ctx context.Context, l, next *v1alpha1.BackupStorageLocation, secrets service.Secrets, move service.Move) error {
	return s.client.SaveLocation(ctx, next, secrets, func() error {
		to := &v1alpha1.LocationMove{
			Provider: next.Spec.Provider, ObjectStorage: next.Spec.ObjectStorage, Config: next.Spec.Config,
			Credential: next.Spec.Credential, EncryptionKey: next.Spec.EncryptionKey, RotateKey: move.RotateKey,
			LockMode: string(move.Target.Lock.Mode), LockPeriod: metav1.Duration{Duration: move.Target.Lock.Period}, NoLock: move.NoLock,
		}
		// Only a change has one that failed tried again at once.
		if location.Move.Failure(&l.Status) != "" {
			if err := s.client.Locations.Patch(ctx, l, func() { l.Spec.MoveTo = nil }); err != nil {
				return err
			}
		}
		return s.client.Locations.Patch(ctx, l, func() { l.Spec.MoveTo = to })
	})
}

func (s *Service) awaitMove(ctx context.Context, asked *v1alpha1.BackupStorageLocation) (*v1alpha1.BackupStorageLocation, error) {
	var failure error
	l, err := s.client.Locations.Await(ctx, asked, func(l *v1alpha1.BackupStorageLocation) bool {
		record, kind := location.Move.Record(&l.Status)
		verdict := meta.FindStatusCondition(l.Status.Conditions, kind)
		judged := verdict != nil && verdict.ObservedGeneration >= asked.Generation && record.Message != location.InProgress
		switch {
		case l.Status.ObservedGeneration < l.Generation:
			return false
		case l.Status.Phase == v1alpha1.LocationUnavailable:
			failure = fmt.Errorf("location %s is %s", l.Name, phaseOfLocation(l))
		case l.Spec.MoveTo == nil && location.Place(l.Spec) != location.Place(location.Moved(asked).Spec):
			failure = fmt.Errorf("the move of location %s was called off", l.Name)
		case judged && verdict.Status == metav1.ConditionFalse:
			failure = fmt.Errorf("%s; the operator tries again until you run `cofferdam backup-location set %s %s`", verdict.Message, l.Name, option.NoMove)
		}
		return failure != nil || judged && l.Spec.MoveTo == nil
	})
	return l, cmp.Or(err, failure)
}
