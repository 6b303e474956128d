// Package deploy gives the binary the Helm chart's own templates, so that `cofferdam install` and Helm make the same objects.
package deploy

import "embed"

// Chart holds chart/values.yaml and the folders of chart/templates.
//
//go:embed chart/values.yaml chart/templates/*/*
var Chart embed.FS
