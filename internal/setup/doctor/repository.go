package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

const probePrefix = "cofferdam-doctor-"

// target is a repository, and how runs would use it.
type target struct {
	// location is empty in direct mode.
	location string
	// original is the location of which this one is kept as a copy, if any.
	original string
	config   repository.Config
	env      run.Env
	dataPath v1alpha1.DataPath
	// unreachable is the status to report if this machine cannot use the store.
	unreachable Status
}

func (d *doctor) checkRepository(ctx context.Context, t target) {
	bucket := d.of(Bucket, t.location)
	root, err := store.Open(ctx, t.config.Location, store.Access{Credentials: t.config.Credentials, CABundle: t.config.CABundle})
	if err == nil {
		defer func() { _ = root.Close() }() // it has nothing to flush
		_, err = root.Occupant(ctx)
	}
	if err != nil {
		bucket.is(t.unreachable, storeRemedy(err, t), "%s, from this machine: %v", t.config, err)
		d.skipAll(t.location, "the bucket cannot be read from here", Key, Mover)
		return
	}
	reading := t.config
	reading.ReadOnly, reading.Cache = true, v1alpha1.Cache{}
	repo, err := repository.Open(ctx, reading)
	// Nothing is written to a place that may be another's.
	if err == nil && !t.config.ReadOnly && t.config.Location.AsOf().IsZero() {
		d.checkWriting(ctx, root, t)
	} else {
		bucket.ok("%s can be read from this machine", t.config)
	}
	if d.reportKey(t, err); err != nil {
		d.skipAll(t.location, "the repository does not open", Mover)
		return
	}
	defer func() { _ = repo.Close(ctx) }() // nothing was written through it
	t.env.Cluster, t.env.Repo = d.cluster, repo
	d.checkMover(ctx, t)
}

func (d *doctor) skipAll(subject, why string, names ...Name) {
	for _, name := range names {
		d.of(name, subject).skip(why)
	}
}

func storeRemedy(err error, t target) string {
	switch {
	case errors.Is(err, repository.ErrNoBucket):
		return "Make the bucket, or correct its name and region."
	case errors.Is(err, repository.ErrRefused):
		return "Check the credentials, and that they may list, read, write and delete under the prefix."
	case t.location != "":
		return "Give the location a publicUrl. Until then, commands read through the operator's pod, which is slower."
	default:
		return fmt.Sprintf("Check the endpoint and the network. Give a private certificate authority with %s.", option.CACert)
	}
}

// reportKey takes what opening the repository returned.
func (d *doctor) reportKey(t target, err error) {
	found, remedy := d.of(Key, t.location), fmt.Sprintf("Give the key that the repository was made with, in %s or COFFERDAM_PASSWORD.", option.PasswordFile)
	if t.location != "" {
		remedy = "Put the key that the repository was made with in the Secret that the location's encryptionKey names."
	}
	switch {
	case t.config.Password == "":
		found.fail(remedy, "no key was given")
	case err == nil:
		found.ok("it opens the repository")
	case errors.Is(err, repository.ErrWrongKey):
		found.fail(remedy, "it is not the key of the repository at %s", t.config)
	case errors.Is(err, repository.ErrNotInitialized) && t.original != "":
		found.skip("location " + t.original + " has not been copied to it yet")
	case errors.Is(err, repository.ErrNotInitialized) && t.location != "":
		found.fail("Check the prefix. If the repository has vanished, bring it back, or delete and create the location to start anew.", "there is no repository at %s", t.config)
	case errors.Is(err, repository.ErrNotInitialized):
		found.fail("Check the prefix, or make a repository with `cofferdam repo init`.", "there is no repository at %s", t.config)
	default:
		found.fail("See `cofferdam repo verify`, and docs/reference/repositories.md on faults.", "%v", err)
	}
}

// checkWriting writes, lists and deletes a probe blob, and checks the store's clock by the blob's time.
func (d *doctor) checkWriting(ctx context.Context, s store.Store, t target) {
	const remedy = "Let the credentials write and delete under the prefix, and check that there is room."
	found, id, began := d.of(Bucket, t.location), probePrefix+strings.ToLower(rand.Text()), time.Now()
	if err := s.Put(ctx, id, store.Bytes("cofferdam doctor")); err != nil {
		found.is(t.unreachable, remedy, "%s can be read but not written, so only restores will work: %v", t.config, err)
		return
	}
	listed, listErr := s.List(ctx, id)
	cleanup, cancel := run.CleanupContext(ctx)
	defer cancel()
	switch err := s.Delete(cleanup, id); {
	case listErr != nil:
		found.is(t.unreachable, storeRemedy(listErr, t), "it cannot be listed: %v", listErr)
		return
	case len(listed) == 0:
		found.fail("Use a store whose listings are consistent.", "a new object is not listed at once")
		return
	case err != nil:
		found.warn(remedy+" Then delete "+id+".", "nothing can be deleted, so no backup will expire: %v", err)
	default:
		found.ok("%s can be read and written from this machine", t.config)
	}
	d.reportSkew(strings.TrimSuffix("store/"+t.location, "/"), skewOf(listed[0].Modified, began))
}

// checkMover has a pod open the repository, which also shows that the image runs.
func (d *doctor) checkMover(ctx context.Context, t target) {
	image, found := d.of(Image, t.location), d.of(Mover, t.location)
	if t.env.Image == "" {
		image.fail(fmt.Sprintf("Make one with `cofferdam image`, and give it with %s or COFFERDAM_IMAGE.", option.Image), "none was given, so no volume data can be moved")
		found.skip("there is no image")
		return
	}
	if d.noPods != "" {
		d.skipAll(t.location, d.noPods, Image, Mover)
		return
	}
	t.dataPath.Mover.StartTimeout.Duration = max(t.dataPath.Mover.StartTimeout.Duration, d.Timeout)
	id := strings.ToLower(rand.Text()[:10])
	held := t.env.NewLease(repository.Run{Kind: "Doctor", Name: id, UID: id})
	defer func() { _ = held.Release() }() // failing that, a later run removes it
	runner, err := t.env.StartMovers(ctx, held, t.dataPath, nil)
	if err != nil {
		status, remedy := t.unreachable, "Give this user those rights, or use an account with the ClusterRole cluster-admin."
		if badinput.Is(err) {
			status, remedy = Failed, "Correct that setting, and give it to every backup and restore too."
		}
		found.is(status, remedy, "%v", err)
		return
	}
	switch err := errors.Join(runner.Probe(ctx), runner.Close()); {
	case errors.Is(err, mover.ErrImage):
		image.fail(fmt.Sprintf("Push it with `cofferdam image %s` or load it on the nodes, and name its pull Secret if it needs one.", option.Push), "%v", err)
		found.skip("the image cannot be used")
	case err != nil:
		found.fail(fmt.Sprintf("If pods reach the store at another address, give that with %s. ", option.PodEndpoint)+
			"Check the network policies, quotas and admission rules of namespace "+t.env.Namespace+".", "%v", err)
	default:
		image.ok("%s runs", t.env.Image)
		found.ok("a pod opened the repository")
		d.checkAdmission(ctx, t)
	}
}
