package cli

import (
	"cmp"
	"slices"

	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/proxy"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
)

const serverURLHelp = "where users reach the Service cofferdam-server directly; through the API server if unset"

// operatorInstallFlags are the flags of install that concern the operator.
type operatorInstallFlags struct {
	options    install.OperatorOptions
	settings   install.Settings
	secretFile string
	accessMode v1alpha1.AccessMode
	// backup has what backups get unless they say otherwise.
	backup v1alpha1.BackupSpec
}

func (o *operatorInstallFlags) addFlags(flags *pflag.FlagSet) {
	options, s, pod := &o.options, &o.settings, &o.settings.Operator
	flags.BoolVar(&options.ResetSettings, "reset-settings", false, "return the settings that are not given to their defaults, but for the image, cluster name, repository and self-service")
	addOptionalSwitch(flags, &s.SelfService, "self-service", "let the admin and edit roles back up and restore their own namespaces")
	flags.Var(flagvalue.Word("URL", &s.ServerURL), "server-url", serverURLHelp)
	flags.BoolVar(&options.AdoptNamespace, "adopt-namespace", false, "take an unused namespace that Cofferdam did not make")
	flags.Var(secretKey(&options.Key.Secret), "encryption-key", "a Secret of yours that holds the key, in place of --password-file")
	flags.BoolVar(&options.Key.Replace, "replace-key", false, "install a key that differs from the installed one, which is kept in another Secret")
	flags.Var(flagvalue.Path("FILE", &o.secretFile), "secret-file", "the provider's credentials file, in place of this machine's credentials")
	flags.Var(secretKey(&options.Credentials.Secret), "credential", "a Secret of yours that holds such a file")
	flags.BoolVar(&options.Credentials.OwnIdentity, "no-secret", false, "install no credentials: the pods have a workload identity")
	flags.Var(flagvalue.Enum("MODE", &o.accessMode, v1alpha1.AccessReadWrite, v1alpha1.AccessReadOnly), "access-mode", "ReadWrite, or ReadOnly for a repository that must never be written")
	flags.BoolVar(&options.Store.None, "no-default-backup-location", false, "make no location; see backup-location create")
	flags.Var(flagvalue.Pairs(&s.ServiceAccountAnnotations), "sa-annotations", "annotations for the ServiceAccounts of the operator and the movers")
	flags.Var(flagvalue.Pairs(&s.PodLabels), "pod-labels", "labels for the pods of the operator and the movers")
	flags.Var(flagvalue.Pairs(&s.PodAnnotations), "pod-annotations", "annotations for their pods")
	flags.Var(flagvalue.List("NAMES", &s.PullSecrets), "pull-secrets", "Secrets in Cofferdam's namespace for pulling the images")
	flags.Var(flagvalue.Count(&pod.Replicas), "replicas", "the operator's pods, of which one leads; 1 if unset")
	flags.Var(flagvalue.Count(&pod.ConcurrentBackups), "concurrent-backups", "the most backups at once")
	flags.Var(flagvalue.Count(&pod.ConcurrentRestores), "concurrent-restores", "the most restores at once")
	addOptionalSwitch(flags, &pod.VeleroMetrics, "velero-metrics", "also serve metrics under Velero's names")
	flags.Var(flagvalue.Enum("LEVEL", &pod.LogLevel, "debug", "info", "warn", "error"), "log-level", "the operator's: debug, info, warn or error")
	flags.Var(flagvalue.Resources(&pod.Resources.Requests), "operator-requests", "the operator's requests; cpu=50m,memory=128Mi if unset")
	flags.Var(flagvalue.Resources(&pod.Resources.Limits), "operator-limits", "the operator's limits")
	flags.Var(flagvalue.Pairs(&pod.NodeSelector), "operator-node-selector", "labels of the nodes that may run the operator")
	flags.Var(flagvalue.Tolerations(&pod.Tolerations), "operator-tolerations", "taints that it tolerates, each KEY[=VALUE][:EFFECT] or *")
	flags.Var(flagvalue.Word("NAME", &pod.PriorityClassName), "operator-priority-class", "its PriorityClass")
	flags.Var(flagvalue.Pairs(&pod.Env), "operator-env", "variables for it, such as HTTPS_PROXY; not for secrets")
	moveToSection(flags, sectionSecrets, "encryption-key", "replace-key", "secret-file", "credential", "no-secret", "sa-annotations")
	moveToSection(flags, sectionOperator, "server-url", "pod-labels", "pod-annotations", "pull-secrets", "replicas", "concurrent-backups", "concurrent-restores", "velero-metrics",
		"log-level", "operator-requests", "operator-limits", "operator-node-selector", "operator-tolerations", "operator-priority-class", "operator-env")
	addVolumeFlags(flags, &o.backup)
}

func (g installCommands) operatorOptions(f *installFlags) (options install.OperatorOptions, err error) {
	if err := g.translateVeleroFlags(f); err != nil {
		return options, err
	}
	config, err := g.settings.localConfig()
	if err != nil {
		return options, err
	}
	options = f.operator.options
	options.Namespace, options.Key.Text = g.settings.env().Namespace, config.Password
	options.Proxy, options.RemoveProxy = proxy.ForPods(g.settings.getenv), proxy.PodsGetNone(g.settings.getenv)
	options.Store.PodEndpoint, options.Store.CABundle = g.settings.podEndpointOfLocation(), config.CABundle
	if g.settings.repo != "" && !options.Store.None {
		options.Store.Implicit = !g.settings.given("repo") && !g.settings.given("bucket")
		if options.Store.Repo, err = repository.ParseLocation(g.settings.repo); err != nil {
			return options, err
		}
	}
	if f.operator.secretFile != "" {
		if options.Credentials.File, err = userfile.Read(f.operator.secretFile); err != nil {
			return options, badinput.Errorf("--secret-file: %w", err)
		}
	}
	if f.withStorage {
		options.LocalStorage = &f.storage
	}
	options.ChangeSettings = func(s *install.Settings) { f.override(g.settingOverrides(f, s)) }
	options.ChangeLocation = func(spec *v1alpha1.BackupStorageLocationSpec) { f.override(g.locationOverrides(f, spec)) }
	return options, cmp.Or(g.checkLocationWanted(f), options.Validate(),
		g.settings.refuse("install makes the location called default; backup-location create makes others", "storage-location"))
}

// checkLocationWanted refuses the settings of a location that is not to be made.
func (g installCommands) checkLocationWanted(f *installFlags) error {
	if !f.operator.options.Store.None {
		return nil
	}
	names := []string{"repo", "bucket", "password-file", "encryption-key", "replace-key", "secret-file", "credential", "pod-endpoint", "cacert"}
	for _, o := range g.locationOverrides(f, &v1alpha1.BackupStorageLocationSpec{}) {
		names = append(names, o.flags...)
	}
	if at := slices.IndexFunc(names, f.cmd.Flags().Changed); at >= 0 {
		return badinput.Errorf("--%s is for a location: give it to backup-location create, or leave out --no-default-backup-location", names[at])
	}
	return nil
}

// override puts a flag's value, even a zero, in the place of the installed one.
type override struct {
	flags []string
	apply func()
}

func overrideOf[T any](installed *T, value T, flags ...string) override {
	return override{flags, func() { *installed = value }}
}

func (f *installFlags) override(all []override) {
	for _, o := range all {
		if f.given(o.flags...) {
			o.apply()
		}
	}
}

func (g installCommands) settingOverrides(f *installFlags, s *install.Settings) []override {
	given := f.operator.settings
	pod, givenPod := &s.Operator, given.Operator
	return []override{
		overrideOf(&s.Image, g.settings.image, "image"),
		overrideOf(&s.ClusterName, g.settings.clusterName, "cluster-name"),
		overrideOf(&s.KubeletDir, g.settings.kubeletDir, "kubelet-dir"),
		overrideOf(&s.PullSecrets, given.PullSecrets, "pull-secrets"),
		overrideOf(&s.ServiceAccountAnnotations, given.ServiceAccountAnnotations, "sa-annotations"),
		overrideOf(&s.PodLabels, given.PodLabels, "pod-labels"),
		overrideOf(&s.PodAnnotations, given.PodAnnotations, "pod-annotations"),
		overrideOf(&s.SelfService, given.SelfService, "self-service"),
		overrideOf(&s.ServerURL, given.ServerURL, "server-url"),
		overrideOf(&pod.Replicas, givenPod.Replicas, "replicas"),
		overrideOf(&pod.ConcurrentBackups, givenPod.ConcurrentBackups, "concurrent-backups"),
		overrideOf(&pod.ConcurrentRestores, givenPod.ConcurrentRestores, "concurrent-restores"),
		overrideOf(&pod.VeleroMetrics, givenPod.VeleroMetrics, "velero-metrics"),
		overrideOf(&pod.LogLevel, givenPod.LogLevel, "log-level"),
		overrideOf(&pod.Resources.Requests, givenPod.Resources.Requests, "operator-requests"),
		overrideOf(&pod.Resources.Limits, givenPod.Resources.Limits, "operator-limits"),
		overrideOf(&pod.NodeSelector, givenPod.NodeSelector, "operator-node-selector"),
		overrideOf(&pod.Tolerations, givenPod.Tolerations, "operator-tolerations"),
		overrideOf(&pod.PriorityClassName, givenPod.PriorityClassName, "operator-priority-class"),
		overrideOf(&pod.Env, givenPod.Env, "operator-env"),
	}
}

func (g installCommands) locationOverrides(f *installFlags, spec *v1alpha1.BackupStorageLocationSpec) []override {
	path, capture := g.settings.dataPath, f.operator.backup.VolumeCapture
	return []override{
		overrideOf(&spec.AccessMode, f.operator.accessMode, "access-mode", "restore-only"),
		overrideOf(&spec.Cache.Limit, path.Cache.Limit, "cache-limit"),
		overrideOf(&spec.Cache.MaxAge, path.Cache.MaxAge, "cache-max-age"),
		overrideOf(&spec.Cache.StorageClass, path.Cache.StorageClass, "cache-storage-class"),
		overrideOf(&spec.Cache.NodeLimit, path.Cache.NodeLimit, "node-cache-limit"),
		overrideOf(&spec.Transfer.Compression, path.Transfer.Compression, "compression"),
		overrideOf(&spec.Transfer.Parallelism, path.Transfer.Parallelism, "parallelism", uploadWorkers),
		overrideOf(&spec.Transfer.MemoryBudget, path.Transfer.MemoryBudget, "memory-budget"),
		overrideOf(&spec.Transfer.Bandwidth, path.Transfer.Bandwidth, "bandwidth"),
		overrideOf(&spec.Mover.PerNode, path.Mover.PerNode, "movers-per-node"),
		overrideOf(&spec.Mover.Resources.Requests, path.Mover.Resources.Requests, "mover-requests"),
		overrideOf(&spec.Mover.Resources.Limits, path.Mover.Resources.Limits, "mover-limits"),
		overrideOf(&spec.Mover.Tolerations, path.Mover.Tolerations, "mover-tolerations"),
		overrideOf(&spec.Mover.Labels, path.Mover.Labels, "mover-labels"),
		overrideOf(&spec.Mover.PriorityClassName, path.Mover.PriorityClassName, "mover-priority-class"),
		overrideOf(&spec.Mover.ImagePullSecrets, path.Mover.ImagePullSecrets, "mover-pull-secrets"),
		overrideOf(&spec.Mover.StartTimeout, path.Mover.StartTimeout, "mover-start-timeout"),
		overrideOf(&spec.ItemOperationTimeout, path.ItemOperationTimeout, "item-operation-timeout"),
		overrideOf(&spec.SnapshotVolumes, capture.SnapshotVolumes, "snapshot-volumes", "use-volume-snapshots", "features"),
		overrideOf(&spec.SnapshotMoveData, capture.SnapshotMoveData, "snapshot-move-data", "default-snapshot-move-data"),
		overrideOf(&spec.DefaultVolumesToFsBackup, capture.DefaultVolumesToFsBackup, "default-volumes-to-fs-backup"),
		overrideOf(&spec.SnapshotClasses, capture.SnapshotClasses, "snapshot-class"),
		overrideOf(&spec.MaxPause, capture.MaxPause, "max-pause"),
		overrideOf(&spec.CSISnapshotTimeout, capture.CSISnapshotTimeout, "csi-snapshot-timeout"),
		overrideOf(&spec.VolumeGroupSnapshotLabelKey, capture.VolumeGroupSnapshotLabelKey, "volume-group-label-key"),
	}
}
