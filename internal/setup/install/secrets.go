package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// The Secrets that an installation makes.
const (
	KeySecret         = "cofferdam-key"
	CredentialsSecret = "cofferdam-credentials"
)

var (
	ownKey = v1alpha1.SecretKey{Name: KeySecret, Key: "key"}
	// The two are told apart so that whoever upgrades does not replace a file's credentials with their own.
	fileCredentials        = v1alpha1.SecretKey{Name: CredentialsSecret, Key: "cloud"}
	environmentCredentials = v1alpha1.SecretKey{Name: CredentialsSecret, Key: "environment"}
)

// Key is the repository's.
type Key struct {
	Text string
	// Secret is one that the user keeps.
	Secret *v1alpha1.SecretKey
	// Replace allows Text to differ from the installed key, which is then kept in another Secret.
	Replace bool
}

// Credentials have one source at most. With none, they come from the provider's usual environment.
type Credentials struct {
	// File is the text of the provider's credentials file.
	File   string
	Secret *v1alpha1.SecretKey
	// OwnIdentity leaves the pods to the identity of their ServiceAccounts or nodes.
	OwnIdentity bool
}

func (c Credentials) validate() error {
	if c.File != "" && c.Secret != nil || c.OwnIdentity && (c.File != "" || c.Secret != nil) {
		return badinput.Errorf("give only one of %s, %s and %s", option.SecretFile, option.Credential, option.NoSecret)
	}
	return nil
}

// readSecret returns "" for what is not there.
func (p *OperatorPlan) readSecret(ctx context.Context, ref v1alpha1.SecretKey) (string, error) {
	if p.cluster == nil {
		return "", nil
	}
	secret, err := p.cluster.Typed.CoreV1().Secrets(p.options.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("read Secret %s: %w", ref.Name, err)
	}
	data := secret.Data[ref.Key]
	if text, err := userfile.Text(data); err == nil {
		return text, nil
	}
	return string(data), nil
}

func (p *OperatorPlan) missingSecret(flag string, ref v1alpha1.SecretKey) error {
	return badinput.Errorf("%s: namespace %s has no Secret %s with the key %q; make it first", flag, p.options.Namespace, ref.Name, ref.Key)
}

func (p *OperatorPlan) resolveKey(ctx context.Context, spec *v1alpha1.BackupStorageLocationSpec, secrets bool) error {
	given := p.options.Key
	spec.EncryptionKey = cmp.Or(*cmp.Or(given.Secret, &spec.EncryptionKey), ownKey)
	if !secrets || p.cluster == nil && given.Secret != nil {
		return nil
	}
	stored, err := p.readSecret(ctx, spec.EncryptionKey)
	if err != nil {
		return err
	}
	stored = strings.TrimSpace(stored)
	p.key = cmp.Or(given.Text, stored)
	switch {
	case given.Secret != nil && stored == "":
		return p.missingSecret(option.EncryptionKey.String(), *given.Secret)
	case p.key == "":
		return badinput.Errorf("no key: set COFFERDAM_PASSWORD, or give %s or %s; there is no default key", option.PasswordFile, option.EncryptionKey)
	case p.key == stored:
		return nil
	case given.Secret != nil:
		return badinput.Errorf("Secret %s holds another key than %s or COFFERDAM_PASSWORD: give only one", given.Secret.Name, option.PasswordFile)
	}
	if p.displacedKey, err = p.readSecret(ctx, ownKey); err != nil {
		return err
	}
	if strings.TrimSpace(p.displacedKey) == p.key {
		p.displacedKey = ""
	}
	if (stored != "" || p.displacedKey != "") && !given.Replace {
		return badinput.Errorf("the installation has another key than the one given, and it may be the only copy: give no key to keep it, or add %s", option.ReplaceKey)
	}
	spec.EncryptionKey, p.values.Key = ownKey, p.key
	return nil
}

func (p *OperatorPlan) keepDisplacedKey(ctx context.Context, applied func(object string)) error {
	if p.displacedKey == "" {
		return nil
	}
	kept, err := p.cluster.Typed.CoreV1().Secrets(p.options.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{GenerateName: KeySecret + "-replaced-", Labels: map[string]string{nameLabel: mark.Product, policy.ExcludeLabel: "true"}},
		Data:       map[string][]byte{ownKey.Key: []byte(p.displacedKey)},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("keep the key that is to be replaced: %w", err)
	}
	applied("secret/" + kept.Name)
	return nil
}

// resolveCredentials also points spec at the store, since an AWS profile can name a region and a server.
func (p *OperatorPlan) resolveCredentials(ctx context.Context, spec *v1alpha1.BackupStorageLocationSpec, secrets bool) error {
	given, store := p.options.Credentials, p.options.Store
	if !store.Repo.IsZero() {
		if err := p.pointWithoutCredentials(ctx, spec); err != nil {
			return err
		}
	}
	kept := p.onInstalledServer(spec)
	switch {
	case given.OwnIdentity:
		spec.Credential, spec.Config.Profile = nil, ""
		return nil
	case given.Secret != nil:
		spec.Credential, spec.Config.Profile = given.Secret, store.profile()
	case given.File != "":
		spec.Credential, spec.Config.Profile = new(fileCredentials), store.profile()
		if _, err := location.ParseCredentials(spec.Provider, spec.Config.Profile, given.File); err != nil {
			return fmt.Errorf("%s: %w", option.SecretFile, err)
		}
		p.credentials = given.File
	case store.Repo.IsZero(), kept && (spec.Credential == nil || *spec.Credential != environmentCredentials):
	case !secrets:
		spec.Credential = new(environmentCredentials)
	default:
		if err := p.takeEnvironment(ctx, spec); err != nil {
			if !kept {
				return err
			}
			p.noticef("The installed credentials stay, as this machine has no lasting ones.")
		}
	}
	return p.settleCredentials(ctx, spec, secrets)
}

// settleCredentials has new credentials written, and reads those that stay.
func (p *OperatorPlan) settleCredentials(ctx context.Context, spec *v1alpha1.BackupStorageLocationSpec, secrets bool) error {
	if spec.Credential == nil || !secrets {
		return nil
	}
	stored, err := p.readSecret(ctx, *spec.Credential)
	switch {
	case err != nil:
		return err
	case p.credentials == "" && stored == "" && p.cluster != nil && p.options.Credentials.Secret != nil:
		return p.missingSecret(option.Credential.String(), *spec.Credential)
	case p.credentials == "":
		p.credentials = stored
	case p.credentials != stored:
		p.values.Credentials = p.credentials
		if stored != "" {
			p.noticef("The credentials in Secret %s are replaced.", CredentialsSecret)
		}
	}
	return nil
}

// pointWithoutCredentials fills in what variables say of the store. Stand-ins keep the SDKs from looking for credentials.
func (p *OperatorPlan) pointWithoutCredentials(ctx context.Context, spec *v1alpha1.BackupStorageLocationSpec) error {
	// The file may name a sovereign cloud. If it cannot be read, that is reported later.
	file, _ := location.ParseCredentials(v1alpha1.ProviderAzure, "", p.options.Credentials.File)
	config, err := repository.Config{Location: p.options.Store.Repo, Credentials: repository.Credentials{
		S3:    repository.S3Credentials{AccessKeyID: "none", SecretAccessKey: "none"},
		GCS:   repository.GCSCredentials{AccessToken: "none"},
		Azure: repository.AzureCredentials{AccessToken: "none", CloudName: file.Azure.CloudName, AuthorityHost: file.Azure.AuthorityHost},
	}}.ForPods(ctx)
	if err != nil {
		return badinput.Mark(err)
	}
	return p.point(spec, config)
}

var errTemporary = errors.New("those of this machine are temporary, and the operator would outlive them")

func (p *OperatorPlan) takeEnvironment(ctx context.Context, spec *v1alpha1.BackupStorageLocationSpec) error {
	config, err := repository.Config{Location: p.options.Store.Repo, CABundle: p.options.Store.CABundle}.ForPods(ctx)
	if c := config.Credentials; c.S3.SessionToken+c.GCS.AccessToken+c.Azure.AccessToken != "" {
		err = errTemporary
	}
	if err != nil {
		return badinput.Errorf("credentials: %w; give lasting ones with %s, or use workload identity with %s and %s", err, option.SecretFile, option.NoSecret, option.SAAnnotations)
	}
	if p.credentials, err = location.CredentialsFile(config); err != nil {
		return err
	}
	if err := p.point(spec, config); err != nil {
		return err
	}
	spec.Credential, spec.Config.Profile = nil, ""
	if p.credentials != "" {
		spec.Credential = new(environmentCredentials)
	}
	return nil
}
