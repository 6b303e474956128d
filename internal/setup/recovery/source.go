package recovery

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// repositoryConfig says how this machine opens the repository that was given.
func (r Request) repositoryConfig(ctx context.Context) (config repository.Config, err error) {
	key, credentials, at := r.Install.Key, r.Install.Credentials, r.Install.Store
	config = repository.Config{Location: at.Repo, Password: key.Text, CABundle: at.CABundle, ReadOnly: true}
	if at.Repo.IsZero() {
		return config, badinput.Errorf("%s needs the repository: give %s or set COFFERDAM_REPO", option.Recover, option.Repo)
	}
	if key.Text == "" && key.Secret != nil {
		if config.Password, err = r.readSecret(ctx, *key.Secret); err != nil {
			return config, err
		}
	}
	if config.Password == "" {
		return config, badinput.Errorf("%s needs the repository's key: set COFFERDAM_PASSWORD, or give %s", option.Recover, option.PasswordFile)
	}
	if credentials.Secret != nil {
		if credentials.File, err = r.readSecret(ctx, *credentials.Secret); err != nil {
			return config, err
		}
	}
	if credentials.File == "" {
		return config, nil
	}
	spec, err := location.FromURL(at.Repo)
	if err != nil {
		return config, err
	}
	given, err := url.Parse(at.Repo.String())
	if err != nil {
		return config, err
	}
	spec.Credential = &v1alpha1.SecretKey{} // A profile then names a section of the file, and none of this machine's.
	if config.Location, err = location.URL(spec); err == nil {
		config.Credentials, err = location.ParseCredentials(spec.Provider, given.Query().Get("profile"), credentials.File)
	}
	return config, err
}

func (r Request) readSecret(ctx context.Context, ref v1alpha1.SecretKey) (string, error) {
	cluster, err := r.Connect()
	if err != nil {
		return "", err
	}
	secret, err := cluster.Typed.CoreV1().Secrets(r.Install.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || len(secret.Data[ref.Key]) == 0 {
		return "", badinput.Mark(errors.Join(fmt.Errorf("cannot read the key %q of Secret %s/%s", ref.Key, r.Install.Namespace, ref.Name), err))
	}
	return strings.TrimSpace(string(secret.Data[ref.Key])), nil
}

func readHistory(ctx context.Context, config repository.Config) (h history, err error) {
	repo, err := repository.Open(ctx, config)
	if errors.Is(err, repository.ErrWrongKey) || errors.Is(err, repository.ErrNoBucket) || errors.Is(err, repository.ErrNotInitialized) {
		return h, badinput.Errorf("nothing can be recovered: %w", err)
	}
	if err != nil {
		return h, err
	}
	defer func() { _ = repo.Close(ctx) }() // Nothing was written through it.
	if h.moved = repo.CheckOpen(ctx); h.moved != nil && !errors.Is(h.moved, repository.ErrMoved) {
		return h, h.moved
	}
	if h.versions, h.unreadable, err = read(ctx, repo); err != nil {
		return h, err
	}
	records, err := repo.Backups(ctx)
	h.backups = repository.BackupsOf(records)
	return h, err
}
