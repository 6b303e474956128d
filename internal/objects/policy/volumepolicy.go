package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/internal/userfile"
)

type volumePolicySpec struct {
	Conditions conditionsSpec `json:"conditions"`
	Action     actionSpec     `json:"action"`
}

type actionSpec struct {
	Type string `json:"type"`
	// Parameters may be anything at all for a custom action.
	Parameters map[string]userfile.Literal `json:"parameters"`
}

var actions = map[string]CaptureMode{"skip": Skip, "snapshot": Snapshot, "fs-backup": CopyLive, "custom": Custom}

// volumePolicy is a valid volumePolicySpec.
type volumePolicy struct {
	conditions conditions
	verdict    Verdict
	warnings   []string
}

func compileVolumePolicies(specs []volumePolicySpec) ([]volumePolicy, error) {
	policies := make([]volumePolicy, len(specs))
	for i, spec := range specs {
		p := &policies[i]
		p.verdict.Rule = fmt.Sprintf("volumePolicies[%d]", i)
		var err error
		if p.conditions, err = spec.Conditions.compile(); err != nil {
			return nil, fmt.Errorf("%s.conditions: %w", p.verdict.Rule, err)
		}
		if err := p.setAction(spec.Action); err != nil {
			return nil, fmt.Errorf("%s.action: %w", p.verdict.Rule, err)
		}
	}
	return policies, nil
}

func (p *volumePolicy) setAction(action actionSpec) error {
	name, err := userfile.OneOf("type", action.Type, slices.Sorted(maps.Keys(actions))...)
	if p.verdict.Mode = actions[name]; err != nil || p.verdict.Mode == Custom {
		return err
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(action.Parameters)) {
		parameter, err := userfile.OneOf("parameter", key, "snapshotClass", "dataMover")
		if err != nil {
			return err
		}
		if seen[parameter] {
			return fmt.Errorf("the parameter %s is given twice", parameter)
		}
		seen[parameter] = true
		if p.verdict.Mode != Snapshot {
			p.warn("the parameter %s has no effect on %s", parameter, name)
		} else if err := p.setParameter(parameter, strings.TrimSpace(string(action.Parameters[key]))); err != nil {
			return err
		}
	}
	return nil
}

func (p *volumePolicy) setParameter(name, value string) error {
	if value == "" || value == "null" {
		return nil
	}
	if name == "snapshotClass" {
		if p.verdict.SnapshotClass = strings.ToLower(value); len(validation.IsDNS1123Subdomain(p.verdict.SnapshotClass)) > 0 {
			return fmt.Errorf("snapshotClass: %.80q cannot be the name of a VolumeSnapshotClass", value)
		}
		return nil
	}
	mover, err := userfile.OneOf(name, value, "velero", "velero-fs", "velero-block")
	if mover == "velero-block" {
		p.warn("dataMover velero-block has no effect: a Filesystem volume is read file by file, and a Block volume as a device")
	}
	return err
}

func (p *volumePolicy) warn(format string, args ...any) {
	p.warnings = append(p.warnings, p.verdict.Rule+": "+fmt.Sprintf(format, args...))
}
