package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// locationFlags are what backup-location create and set have in common.
type locationFlags struct {
	spec v1alpha1.BackupStorageLocationSpec
	// capture is there for its VolumeCapture.
	capture       v1alpha1.BackupSpec
	config        map[string]string
	encryptionKey *v1alpha1.SecretKey
	secretFile    string
	noSecret      bool
	noCopy        bool
	noMove        bool
}

func (s *settings) addLocationFlags(flags *pflag.FlagSet) *locationFlags {
	f := &locationFlags{}
	spec, maintenance := &f.spec, &f.spec.Maintenance
	flags.Var(flagvalue.Pairs(&f.config), "config", "the store's "+strings.Join(slices.Sorted(maps.Keys(configFields(&spec.Config))), ", "))
	flags.Var(secretKey(&f.encryptionKey), "encryption-key", "a Secret that holds the repository's key, in place of --password-file")
	flags.Var(secretKey(&spec.Credential), "credential", "a Secret that holds the provider's credentials file")
	flags.Var(flagvalue.Path("FILE", &f.secretFile), "secret-file", "such a file, to be put in a new Secret")
	flags.BoolVar(&f.noSecret, "no-secret", false, "use the operator's own identity")
	flags.BoolVar(&spec.Default, "default", false, "use this location when none is named")
	flags.Var(flagvalue.Enum("MODE", &spec.AccessMode, v1alpha1.AccessReadWrite, v1alpha1.AccessReadOnly), "access-mode", "ReadWrite, or ReadOnly")
	flags.Var(optionalDuration(&spec.BackupSyncPeriod), "backup-sync-period", "how often to look for backups made elsewhere; 1m if unset, never if 0")
	flags.Var(optionalDuration(&spec.ValidationFrequency), "validation-frequency", "how often to try the store; 1m if unset, hourly if 0")
	moveToSection(flags, sectionSecrets, "encryption-key", "credential", "secret-file", "no-secret")
	moveToSection(flags, sectionMaintenance, "backup-sync-period", "validation-frequency")
	inSection(flags, sectionMaintenance, func(section *pflag.FlagSet) {
		section.Var(flagvalue.Word("CRON", &maintenance.PruneSchedule), "prune-schedule", "when to free the space of deleted backups, or never; daily if unset")
		section.Var(flagvalue.Word("CRON", &maintenance.VerifySchedule), "verify-schedule", "when to verify the repository, or never; weekly if unset")
		section.Var(flagvalue.OptionalCount(&maintenance.ReadDataPercent), "read-data-percent", "the share of the data that each verification reads; 10 if unset")
		section.Var(flagvalue.Word("LOCATION", &maintenance.CopyTo), "copy-to", "keep this other location as a copy")
		section.Var(flagvalue.Word("CRON", &maintenance.CopySchedule), "copy-schedule", "when to copy, or never; daily if unset")
		section.Var(flagvalue.Word("CRON", &maintenance.DrillSchedule), "drill-schedule", "when to test-restore each schedule's newest backup; never if unset")
	})
	addVolumeFlags(flags, &f.capture)
	s.addTransferFlags(flags, uploadWorkers)
	s.addMoverFlags(flags)
	flags.Lookup("kubelet-dir").Hidden = true
	return f
}

// secretKey is Velero's SECRET=KEY.
func secretKey(target **v1alpha1.SecretKey) pflag.Value {
	return flagvalue.Func("SECRET=KEY", func(text string) error {
		name, key, _ := strings.Cut(text, "=")
		*target = &v1alpha1.SecretKey{Name: strings.TrimSpace(name), Key: strings.TrimSpace(key)}
		if (*target).Name == "" || (*target).Key == "" || strings.ContainsAny(key, ",=") {
			return errors.New("give one Secret's name and one of its keys, as in cloud-credentials=cloud")
		}
		return nil
	})
}

// providerFlag also takes the names of Velero's plugins.
func providerFlag(target *v1alpha1.Provider) pflag.Value {
	plain := flagvalue.Enum("NAME", target, v1alpha1.ProviderAWS, v1alpha1.ProviderGCP, v1alpha1.ProviderAzure)
	return flagvalue.Func(plain.Type(), func(text string) error {
		return plain.Set(strings.TrimPrefix(strings.TrimSpace(text), "velero.io/"))
	})
}

func configFields(c *v1alpha1.StoreConfig) map[string]*string {
	return map[string]*string{
		"region": &c.Region, "s3Url": &c.S3URL, "endpoint": &c.Endpoint, "publicUrl": &c.PublicURL, "profile": &c.Profile, "storageAccount": &c.StorageAccount,
		"addressing": &c.Addressing, "serverSideEncryption": &c.ServerSideEncryption, "kmsKeyId": &c.KMSKeyID,
		"activeDirectoryAuthorityURI": &c.ActiveDirectoryAuthorityURI,
	}
}

// applyConfig sets what --config gave. An empty value clears a field.
func applyConfig(c *v1alpha1.StoreConfig, given map[string]string) error {
	fields := configFields(c)
	known := slices.Sorted(maps.Keys(fields))
	for _, key := range slices.Sorted(maps.Keys(given)) {
		at := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, key) })
		var err error
		switch plain := strings.ToLower(strings.Trim(given[key], `"`)); {
		case at >= 0:
			*fields[known[at]] = given[key]
		case strings.EqualFold(key, "s3ForcePathStyle"):
			c.Addressing, err = location.Addressing(plain)
		default:
			err = checkVeleroConfig(key, plain)
		}
		if err != nil {
			return badinput.Errorf("--config %s: %w", key, err)
		}
	}
	return nil
}

// checkVeleroConfig accepts a key of Velero's plugins whose value asks for what happens anyway.
func checkVeleroConfig(key, value string) error {
	switch strings.ToLower(key) {
	case "checksumalgorithm":
		if value == "" {
			return nil
		}
		return errors.New("every byte is authenticated with the repository's key, so leave it out")
	case "insecureskiptlsverify":
		if value == "false" {
			return nil
		}
		return errors.New("the store's certificate is always checked; give its authority with --cacert")
	case "kmskeyname", "customerkeyencryptionfile", "customerkeyencryptionsecret":
		return errors.New("backups are encrypted before they leave; for more, set the bucket's default encryption")
	case "resourcegroup", "subscriptionid", "storageaccountkeyenvvar", "useaad":
		return errors.New("leave it out: give storageAccount, and the account's key or a service principal with --secret-file")
	}
	known := slices.Sorted(maps.Keys(configFields(&v1alpha1.StoreConfig{})))
	return fmt.Errorf("there is no such key%s; use %s", badinput.Nearest(key, known), strings.Join(known, ", "))
}
