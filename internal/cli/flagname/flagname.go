// Package flagname makes messages spell each option as its command-line flag, once it is imported.
package flagname

import (
	"regexp"
	"strings"

	"cofferdam.dev/cofferdam/internal/option"
)

func init() { option.SpellWith(flagOf) }

// irregular has the flags that are not their option's name with hyphens. Most are Velero's.
var irregular = map[option.Name]string{
	option.CACert:                          "cacert",
	option.ExcludeClusterScopedResources:   "exclude-cluster-scoped-resources",
	option.ExcludeNamespaceScopedResources: "exclude-namespace-scoped-resources",
	option.ExcludeNamespaces:               "exclude-namespaces",
	option.ExcludePath:                     "exclude-path",
	option.ExcludeResources:                "exclude-resources",
	option.FromBackup:                      "from-backup",
	option.FromSchedule:                    "from-schedule",
	option.ImageMappings:                   "image-mappings",
	option.IncludeClusterScopedResources:   "include-cluster-scoped-resources",
	option.IncludeNamespaceScopedResources: "include-namespace-scoped-resources",
	option.IncludeNamespaces:               "include-namespaces",
	option.IncludeResources:                "include-resources",
	option.NamespaceMappings:               "namespace-mappings",
	option.RestoreVolumes:                  "restore-volumes",
	option.SAAnnotations:                   "sa-annotations",
	option.Selector:                        "selector",
	option.SnapshotClass:                   "snapshot-class",
	option.StatusExcludeResources:          "status-exclude-resources",
	option.StatusIncludeResources:          "status-include-resources",
	option.StorageClassMappings:            "storage-class-mappings",
	option.VolumeGroupLabelKey:             "volume-group-label-key",
}

var capital = regexp.MustCompile(`[A-Z]`)

func flagOf(name option.Name) string {
	if flag, ok := irregular[name]; ok {
		return "--" + flag
	}
	return "--" + strings.ToLower(capital.ReplaceAllString(string(name), "-$0"))
}
