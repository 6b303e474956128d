package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
)

const waitForLocationHelp = "wait until the operator has tried it, and fail unless it is Available"

func (g locationCommands) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME (--repo URL | --provider NAME --bucket NAME)",
		Short: "Add a backup location",
		Long: `Add a backup location. The operator makes a repository there if it is empty.
With no key given, it gets a copy of the default location's. With no credentials given, --repo takes
this machine's, and --provider the default location's. Transfer, mover and snapshot flags set defaults for its runs.`,
		Example: `  cofferdam backup-location create offsite --repo s3://offsite/prod --password-file key.txt --wait
  cofferdam backup-location create old --provider aws --bucket backups --config region=eu-west-1 --access-mode ReadOnly`,
		Args: takes(1, 1),
	}
	l, flags := &v1alpha1.BackupStorageLocation{TypeMeta: typeMeta(v1alpha1.BackupStorageLocationKind)}, cmd.Flags()
	var store v1alpha1.BackupStorageLocationSpec
	flags.Var(providerFlag(&store.Provider), "provider", "aws, for any S3 store; gcp; or azure")
	flags.Var(flagvalue.Word("NAME", &store.ObjectStorage.Bucket), "bucket", "the bucket or container")
	flags.StringVar(&store.ObjectStorage.Prefix, "prefix", "", "a `PATH` in the bucket, which must not be one that Velero uses")
	create := addCreateFlags(cmd, &l.ObjectMeta)
	flags.BoolVarP(&create.wait, "wait", "w", false, waitForLocationHelp)
	f := g.settings.addLocationFlags(flags)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		l.Name = args[0]
		if err := cmp.Or(run.CheckName("location", l.Name), create.check(l.ObjectMeta), g.chooseStore(&f.spec, store)); err != nil {
			return err
		}
		secrets, err := g.completeLocation(f)
		if err == nil {
			err = service.ValidateLocation(l.Name, f.spec)
		}
		if err != nil {
			return err
		}
		if l.Spec = f.spec; *create.format == "" {
			return g.createLocation(cmd.Context(), l, service.LocationOptions{Secrets: secrets, OwnIdentity: f.noSecret, Wait: create.wait})
		}
		if f.encryptionKey == nil || f.secretFile != "" {
			return badinput.Errorf("-o makes no Secret: name yours with --encryption-key SECRET=KEY and --credential SECRET=KEY")
		}
		return printNew(g.app, locationListing(), l, create)
	}
	return cmd
}

// chooseStore takes the bucket from Velero's flags, or else from the repository's URL.
func (g locationCommands) chooseStore(spec *v1alpha1.BackupStorageLocationSpec, store v1alpha1.BackupStorageLocationSpec) error {
	switch given := store.Provider != "" || store.ObjectStorage.Bucket+store.ObjectStorage.Prefix != ""; {
	case given && g.settings.given("repo"):
		return badinput.Errorf("give --repo, or --provider and --bucket, not both")
	case store.Provider != "" && store.ObjectStorage.Bucket != "":
		g.settings.repo = ""
	case given || g.settings.repo == "":
		return badinput.Errorf("name the store with --repo, or with --provider and --bucket")
	default:
		url, err := repository.ParseLocation(g.settings.repo)
		if err == nil {
			store, err = location.FromURL(url)
		}
		if err != nil {
			return err
		}
	}
	spec.Provider, spec.ObjectStorage, spec.Config = store.Provider, store.ObjectStorage, store.Config
	return nil
}

// completeLocation adds to the spec what does not parse straight into it, and returns what belongs in a Secret.
func (g locationCommands) completeLocation(f *locationFlags) (secrets service.Secrets, err error) {
	spec, s := &f.spec, g.settings
	local, err := g.settings.localConfig()
	err = cmp.Or(err, applyConfig(&spec.Config, f.config), g.checkLocationFlags(f))
	if err != nil {
		return secrets, err
	}
	spec.DataPath, spec.VolumeCapture = s.dataPath, f.capture.VolumeCapture
	if len(local.CABundle) > 0 {
		spec.ObjectStorage.CACert = local.CABundle
	}
	if endpoint := g.settings.podEndpointOfLocation(); endpoint != "" {
		location.SetPodEndpoint(spec, endpoint)
	}
	if secrets.Key = local.Password; f.encryptionKey != nil {
		secrets.Key, spec.EncryptionKey = "", *f.encryptionKey
	}
	if f.noSecret {
		spec.Credential = nil
	}
	if f.secretFile != "" {
		if secrets.Credentials, err = userfile.Read(f.secretFile); err == nil {
			_, err = location.ParseCredentials(spec.Provider, spec.Config.Profile, secrets.Credentials)
		}
		if err != nil {
			return secrets, badinput.Errorf("--secret-file: %w", err)
		}
	}
	return secrets, nil
}

func (g locationCommands) checkLocationFlags(f *locationFlags) error {
	given := g.settings.given
	switch {
	case given("encryption-key") && given("password-file"):
		return badinput.Errorf("give --encryption-key or --password-file, not both")
	case given("credential") && (given("secret-file") || f.noSecret), given("secret-file") && f.noSecret:
		return badinput.Errorf("give only one of --credential, --secret-file and --no-secret")
	}
	return cmp.Or(g.settings.overrides().RefuseInstalled(),
		g.settings.refuse("the location is the one that the command names", "storage-location"))
}

func (g locationCommands) createLocation(ctx context.Context, l *v1alpha1.BackupStorageLocation, options service.LocationOptions) error {
	op, err := g.services.operator(ctx)
	if err != nil {
		return err
	}
	if g.settings.repo != "" {
		options.FindCredentials = g.localCredentials
	}
	if err := op.CreateLocation(ctx, l, options); err != nil {
		return err
	}
	g.printSaved(l.Name, "created", options.Wait)
	return nil
}

func (g locationCommands) localCredentials(ctx context.Context) (string, error) {
	url, err := repository.ParseLocation(g.settings.repo)
	if err != nil {
		return "", err
	}
	config, err := repository.Config{Location: url}.ForPods(ctx)
	if err != nil {
		return "", err
	}
	if config.Credentials.S3.SessionToken != "" {
		g.meter.Noticef("Warning: this machine's credentials are temporary; replace them with backup-location set --secret-file.")
	}
	return location.CredentialsFile(config)
}

func (g locationCommands) printSaved(name, done string, waited bool) {
	if waited {
		done += ", and " + string(v1alpha1.LocationAvailable)
	}
	g.out.Linef("Backup location %s %s.", name, done)
}
