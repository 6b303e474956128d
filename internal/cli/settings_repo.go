package cli

import (
	"errors"
	"fmt"
	"strings"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
	"cofferdam.dev/cofferdam/internal/velero"
)

// veleroConfig says how to open --velero-repo.
func (s *settings) veleroConfig() (repository.Config, error) {
	config, err := s.localConfig()
	if err != nil {
		return config, err
	}
	if config.Location, err = repository.ParseLocation(s.veleroRepo); err != nil {
		return config, fmt.Errorf("--velero-repo: %w", err)
	}
	config.Password = cleanKey(s.getenv(velero.PasswordVariable))
	if s.veleroPasswordFile != "" {
		if config.Password, err = readKey(s.veleroPasswordFile); err != nil {
			return config, badinput.Errorf("--velero-password-file: %w", err)
		}
	}
	return config, nil
}

// explainReadOnly names the cause if a write was refused because --repo is a view of the past.
func (s *settings) explainReadOnly(err error) error {
	if !errors.Is(err, repository.ErrReadOnly) || badinput.Is(err) {
		return err
	}
	if at, invalid := repository.ParseLocation(s.repo); invalid != nil || at.AsOf().IsZero() {
		return err
	}
	return badinput.Errorf("%w: the past cannot be changed, so take as-of out of its URL, or copy it with cofferdam repo copy", err)
}

// localConfig is this machine's part of a repository's Config: all but its location.
func (s *settings) localConfig() (config repository.Config, err error) {
	config = repository.Config{Cache: s.dataPath.Cache, CacheDir: s.cacheDir, Transfer: s.dataPath.Transfer, Brief: true}
	if config.CABundle, err = readAuthorities("--cacert", s.caFile); err != nil {
		return config, err
	}
	if s.passwordFile == "" {
		config.Password = cleanKey(s.getenv(passwordVariable))
	} else if config.Password, err = readKey(s.passwordFile); err != nil {
		return config, badinput.Errorf("--password-file: %w", err)
	}
	return config, nil
}

// readAuthorities returns nil if the flag named no file.
func readAuthorities(flag, path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	bundle, err := userfile.Read(path)
	if err != nil {
		return nil, badinput.Errorf("%s: %w", flag, err)
	}
	return []byte(bundle), nil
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
