package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// access is what a command may do to the repository.
type access int

const (
	readOnly access = iota
	readWrite
	// createDefault is readWrite, and makes the default repository if it is the one in use.
	createDefault
)

// closeTimeout bounds closing a repository, which happens even after Ctrl-C.
const closeTimeout = 30 * time.Second

// withRepository opens the repository for the length of use.
func (a *app) withRepository(ctx context.Context, mode access, use func(*repository.Repository) error) error {
	config, _, err := a.repositoryConfig(ctx, mode)
	if err != nil {
		return err
	}
	repo, err := repository.Open(ctx, config)
	if err != nil {
		return openError(err)
	}
	err = use(repo)
	a.meter.Stop()
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if closeErr := repo.Close(closing); closeErr != nil {
		// Whatever was reported as done had been flushed before.
		a.meter.Noticef("Warning: close the repository: %v", closeErr)
	}
	return err
}

// openError marks as bad input what only other settings can mend, unlike a store that is away.
func openError(err error) error {
	if errors.Is(err, repository.ErrWrongKey) || errors.Is(err, repository.ErrNotInitialized) || errors.Is(err, repository.ErrNoBucket) {
		return usage.Mark(err)
	}
	return err
}

// withBackup opens one backup for reading.
func (a *app) withBackup(ctx context.Context, name string, use func(*repository.Repository, *archive.Backup) error) error {
	return a.withRepository(ctx, readOnly, func(repo *repository.Repository) error {
		b, err := archive.OpenBackup(ctx, repo, name)
		if err != nil {
			return err
		}
		return use(repo, b)
	})
}

// repositoryConfig also reports whether it made the default repository.
func (a *app) repositoryConfig(ctx context.Context, mode access) (config repository.Config, created bool, err error) {
	if config, err = a.unlocatedConfig(); err != nil {
		return config, false, err
	}
	config.ReadOnly = mode == readOnly
	if a.settings.repo == "" {
		created, err = a.useDefaultRepository(ctx, &config, mode == createDefault)
		return config, created, err
	}
	if config.Location, err = repository.ParseLocation(a.settings.repo); err == nil && config.Password == "" {
		err = usage.Errorf("no key: set %s or give --password-file; there is no default key", passwordVariable)
	}
	return config, false, err
}

func (a *app) unlocatedConfig() (config repository.Config, err error) {
	s := a.settings
	config = repository.Config{Cache: s.dataPath.Cache, CacheDir: s.cacheDir, Transfer: s.dataPath.Transfer}
	if s.caFile != "" {
		bundle, err := userfile.Read(s.caFile)
		if err != nil {
			return config, usage.Errorf("--cacert: %w", err)
		}
		config.CABundle = []byte(bundle)
	}
	if s.passwordFile == "" {
		config.Password = cleanKey(a.getenv(passwordVariable))
	} else if config.Password, err = readKey(s.passwordFile); err != nil {
		return config, usage.Errorf("--password-file: %w", err)
	}
	return config, nil
}

func readKey(path string) (string, error) {
	text, err := userfile.Read(path)
	if err != nil {
		return "", err
	}
	key := cleanKey(text)
	if key == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return key, nil
}

// cleanKey drops what editors add, so that a file and a variable filled from it give one key.
func cleanKey(text string) string {
	return strings.TrimSpace(strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n"))
}
