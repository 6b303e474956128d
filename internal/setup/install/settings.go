package install

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// Settings shape the operator. They are the chart's values of the same names. Their only secret is a proxy's password in Env.
type Settings struct {
	Image       string `json:"image,omitempty"`
	ClusterName string `json:"clusterName,omitempty"`
	KubeletDir  string `json:"kubeletDir,omitempty"`
	// PullSecrets are in Cofferdam's namespace.
	PullSecrets []string `json:"pullSecrets,omitempty"`
	// ServiceAccountAnnotations, PodLabels and PodAnnotations go to the operator and to the movers.
	ServiceAccountAnnotations map[string]string `json:"serviceAccountAnnotations,omitempty"`
	PodLabels                 map[string]string `json:"podLabels,omitempty"`
	PodAnnotations            map[string]string `json:"podAnnotations,omitempty"`
	// SelfService lets namespaces back themselves up.
	SelfService *bool `json:"selfService,omitempty"`
	// ServerURL is where users reach the server directly.
	ServerURL string   `json:"serverURL,omitempty"`
	Operator  Operator `json:"operator,omitzero"`
}

// Operator holds the settings that concern the operator's pod alone.
type Operator struct {
	Replicas           int                         `json:"replicas,omitempty"`
	ConcurrentBackups  int                         `json:"concurrentBackups,omitempty"`
	ConcurrentRestores int                         `json:"concurrentRestores,omitempty"`
	VeleroMetrics      *bool                       `json:"veleroMetrics,omitempty"`
	LogLevel           string                      `json:"logLevel,omitempty"`
	Resources          corev1.ResourceRequirements `json:"resources,omitzero"`
	NodeSelector       map[string]string           `json:"nodeSelector,omitempty"`
	Tolerations        []corev1.Toleration         `json:"tolerations,omitempty"`
	PriorityClassName  string                      `json:"priorityClassName,omitempty"`
	// Env is for such variables as HTTPS_PROXY.
	Env map[string]string `json:"env,omitempty"`
	// EnvSecret is a Secret whose keys become variables. Only Helm, or a recovery of its release, sets it.
	EnvSecret string `json:"envSecret,omitempty"`
}

// validate refuses now what the API server would refuse when half of the objects were in.
func (s Settings) validate() error {
	faults := slices.Concat(
		apivalidation.ValidateAnnotations(s.ServiceAccountAnnotations, field.NewPath(option.SAAnnotations.String())),
		apivalidation.ValidateAnnotations(s.PodAnnotations, field.NewPath(option.PodAnnotations.String())),
		metavalidation.ValidateLabels(s.PodLabels, field.NewPath(option.PodLabels.String())),
		metavalidation.ValidateLabels(s.Operator.NodeSelector, field.NewPath(option.OperatorNodeSelector.String())),
	)
	if len(faults) > 0 {
		return badinput.Mark(faults[0])
	}
	for _, name := range slices.Sorted(maps.Keys(s.Operator.Env)) {
		if len(validation.IsEnvVarName(name)) > 0 {
			return badinput.Errorf("%s: %q cannot name a variable", option.OperatorEnv, name)
		}
	}
	if class := s.Operator.PriorityClassName; class != "" && len(validation.IsDNS1123Subdomain(class)) > 0 {
		return badinput.Errorf("%s: %q cannot name a PriorityClass", option.OperatorPriorityClass, class)
	}
	if strings.ContainsFunc(s.ClusterName, func(r rune) bool { return r < ' ' }) {
		return badinput.Errorf("%s holds a control character", option.ClusterName)
	}
	return cmp.Or(checkImage(s.Image), CheckServerURL(s.ServerURL), checkPullSecrets(s.PullSecrets), checkDirectory(option.KubeletDir.String(), s.KubeletDir))
}

func checkResources(whose string, resources corev1.ResourceRequirements) error {
	for name, request := range resources.Requests {
		if limit, ok := resources.Limits[name]; ok && request.Cmp(limit) > 0 {
			return badinput.Errorf("the %s request of the %s, %s, is above the limit of %s: lower it with --%[2]s-requests", name, whose, &request, &limit)
		}
	}
	return nil
}
