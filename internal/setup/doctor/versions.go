package doctor

import (
	"context"
	"slices"

	"cofferdam.dev/cofferdam/internal/setup/install"
)

// checkVersions names the version of each installed part, and warns of those that an upgrade has left behind.
func (d *doctor) checkVersions(ctx context.Context) {
	const remedy = "Run the newest version's `cofferdam install` with its image, or `helm upgrade`: either upgrades every part."
	parts, err := install.FindParts(ctx, d.cluster.Typed, d.Env.Namespace)
	if d.report.Parts = parts; err != nil {
		d.of(Version, "").skip("cannot tell what is installed: " + err.Error())
		return
	}
	d.of(Version, "command").ok("%s", d.Version)
	operator := slices.IndexFunc(parts, func(p install.Part) bool { return p.Name == install.OperatorPart && p.Pods > 0 })
	for _, part := range parts {
		switch found := d.of(Version, part.Title()); {
		case operator >= 0 && part.Image != parts[operator].Image:
			found.warn(remedy, "%s, while the operator has %s", part, parts[operator].Image)
		case part.Version != "" && part.Version != d.Version:
			found.warn(remedy, "%s, while this command is %s", part, d.Version)
		default:
			found.ok("%s", part)
		}
	}
}
