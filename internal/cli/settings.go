package cli

import (
	"cmp"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/operator"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	defaultNamespace = "cofferdam"
	passwordVariable = "COFFERDAM_PASSWORD"
)

// settingVariables names the environment variable that stands in for a flag.
var settingVariables = map[string]string{
	"repo":         "COFFERDAM_REPO",
	"pod-endpoint": "COFFERDAM_POD_ENDPOINT",
	"image":        "COFFERDAM_IMAGE",
	"cache-limit":  "COFFERDAM_CACHE_LIMIT",
	"cacert":       "COFFERDAM_CACERT",
	"cluster-name": "COFFERDAM_CLUSTER_NAME",
	"namespace":    "COFFERDAM_NAMESPACE",
}

// settings are the flags that every command accepts, so that one wrapper can pass them to all.
type settings struct {
	repo, passwordFile, caFile string
	veleroRepo, location       string
	veleroPasswordFile         string
	podEndpoint, image         string
	namespace, clusterName     string
	cacheDir, kubeletDir       string
	kube                       kube.Options
	// dataPath also takes the transfer and mover flags of the commands that have them.
	dataPath v1alpha1.DataPath
	// given reports whether a flag is on the command line, as opposed to the environment.
	given  func(name string) bool
	getenv func(string) string
}

func (s *settings) addFlags(flags *pflag.FlagSet) {
	cache := &s.dataPath.Cache
	inSection(flags, sectionSettings, func(f *pflag.FlagSet) {
		f.Var(flagvalue.Word("URL", &s.repo), "repo", "a directory, s3://BUCKET/PREFIX?endpoint=URL&region=R, gs://BUCKET/PREFIX or azblob://CONTAINER/PREFIX")
		f.Var(flagvalue.Path("FILE", &s.passwordFile), "password-file", "the file that holds the repository's key, in place of $"+passwordVariable)
		f.Var(flagvalue.Word("NAME", &s.location), "storage-location", "with the operator, the backup location to use")
		f.Var(flagvalue.Word("URL", &s.veleroRepo), "velero-repo", "read backups from this bucket of Velero's, written as --repo is")
		f.Var(flagvalue.Path("FILE", &s.veleroPasswordFile), "velero-password-file", "the file that holds the password of Velero's repositories, in place of $COFFERDAM_VELERO_PASSWORD")
		f.Var(flagvalue.Path("FILE", &s.caFile), "cacert", "certificate authorities to trust for the store, in PEM")
		f.Var(flagvalue.Word("URL", &s.podEndpoint), "pod-endpoint", "the store's address as pods reach it, where that differs")
		f.Var(flagvalue.Word("REF", &s.image), "image", "the movers' image; see cofferdam image")
		f.Var(flagvalue.Word("NAME", &s.clusterName), "cluster-name", `tells apart clusters that share a repository; "default" if unset`)
		f.Var(flagvalue.OptionalSize(&cache.Limit), "cache-limit", "a hard limit on the disk cache; 0, the default, uses no disk")
		f.Var(flagvalue.Duration(func(d time.Duration) { cache.MaxAge.Duration = d }), "cache-max-age", "drop cache entries older than this")
		f.Var(flagvalue.Path("DIR", &s.cacheDir), "cache-dir", "where this machine keeps its cache")
		f.VarP(flagvalue.Word("NAME", &s.namespace), "namespace", "n", `Cofferdam's own namespace, "cofferdam" if unset; with self-service, a team's`)
		f.Var(flagvalue.Path("FILE", &s.kube.Kubeconfig), "kubeconfig", "the kubeconfig, in place of kubectl's")
		f.Var(flagvalue.Word("NAME", &s.kube.Context), "kubecontext", "the kubeconfig's context, in place of the current one")
		for name, variable := range settingVariables {
			f.Lookup(name).Usage += " ($" + variable + ")"
		}
	})
}

// complete takes from the environment what no flag gave, and checks the result.
func (s *settings) complete(cmd *cobra.Command, _ []string) error {
	memoryBudget.Store(s.dataPath.Transfer.MemoryBudget.Value())
	s.given = cmd.Flags().Changed
	if err := s.checkVeleroRepo(cmd); err != nil {
		return err
	}
	for name, variable := range settingVariables {
		flag, text := cmd.Flag(name), strings.TrimSpace(s.getenv(variable))
		if flag.Changed || text == "" {
			continue
		}
		if err := flag.Value.Set(text); err != nil {
			return badinput.Errorf("invalid %s %q: %w", variable, text, err)
		}
	}
	return repository.ValidateDataPath(s.dataPath.Cache, s.dataPath.Transfer)
}

// refuse is about the command line only, since one environment serves many commands.
func (s *settings) refuse(why string, names ...string) error {
	for _, name := range names {
		if s.given(name) {
			return badinput.Errorf("--%s cannot apply here: %s", name, why)
		}
	}
	return nil
}

// overrides are the flags that win over the operator's settings. Variables do not.
func (s *settings) overrides() operator.Overrides {
	flag := func(name string) string {
		if s.given(name) {
			return "--" + name
		}
		return ""
	}
	return operator.Overrides{Image: flag("image"), ClusterName: flag("cluster-name"), KubeletDir: flag("kubelet-dir"), PodEndpoint: flag("pod-endpoint")}
}

// env lacks the cluster, the repository and a reporter of progress.
func (s *settings) env() run.Env {
	return run.Env{
		Namespace:   cmp.Or(s.namespace, defaultNamespace),
		ClusterName: cmp.Or(s.clusterName, service.DefaultClusterName),
		Image:       s.image,
		PodEndpoint: s.podEndpoint,
		KubeletDir:  s.kubeletDir,
	}
}

func (s *settings) connect() (*kube.Cluster, error) { return kube.Connect(s.kube) }

// hasCluster reports whether anything points at a cluster. A kubeconfig that cannot be read does.
func (s *settings) hasCluster() bool {
	if s.kube != (kube.Options{}) || s.getenv("KUBERNETES_SERVICE_HOST") != "" {
		return true
	}
	files := filepath.SplitList(s.getenv(clientcmd.RecommendedConfigPathEnvVar))
	if home := s.getenv("HOME"); len(files) == 0 && home != "" {
		files = []string{filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)}
	}
	config, err := (&clientcmd.ClientConfigLoadingRules{Precedence: files}).Load()
	return err != nil || config.CurrentContext != ""
}

// podEndpointOfLocation takes the variable only along with the repository for which it was set.
func (s *settings) podEndpointOfLocation() string {
	if s.repo == "" && !s.given("pod-endpoint") {
		return ""
	}
	return s.podEndpoint
}
