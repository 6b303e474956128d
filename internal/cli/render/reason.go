package render

import (
	"regexp"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// reasonPhrases has the reasons whose own words would not tell a reader enough.
var reasonPhrases = map[v1alpha1.Reason]string{
	v1alpha1.ReasonExcludeLabel:        "excluded by a label",
	v1alpha1.ReasonTransient:           "short-lived",
	v1alpha1.ReasonClusterManaged:      "managed by the cluster",
	v1alpha1.ReasonRebuiltByController: "rebuilt by a controller",
	v1alpha1.ReasonProvisionedAnew:     "replaced by a new volume",
	v1alpha1.ReasonNamespaceMapped:     "left out by the namespace mapping",
	v1alpha1.ReasonPolicy:              "left out by a policy",
}

var wordStart = regexp.MustCompile(`\B[A-Z]`)

// inWords is a reason for a place where no message explains its code.
func inWords(reason v1alpha1.Reason) string {
	if phrase, ok := reasonPhrases[reason]; ok {
		return phrase
	}
	return strings.ToLower(wordStart.ReplaceAllString(string(reason), " $0"))
}
