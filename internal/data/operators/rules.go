// Package operators holds what a restore knows about particular operators, as rules in YAML:
// the built-in ones, and those that users add.
package operators

import (
	"cmp"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/kube"
)

// ConfigMap is in Cofferdam's namespace, and holds the rules that apply to every restore into its cluster.
const ConfigMap = "cofferdam-operator-rules"

//go:embed builtin/*.yaml
var builtinFiles embed.FS

// Rules is a list of rules, in which a later one overrules an earlier one. It does not change.
type Rules struct {
	byResource map[schema.GroupResource][]*rule
}

// Builtin returns the rules that come with Cofferdam.
var Builtin = sync.OnceValue(func() *Rules {
	rules := &Rules{}
	names, _ := fs.Glob(builtinFiles, "builtin/*.yaml") // the pattern is valid
	for _, name := range names {
		text, err := builtinFiles.ReadFile(name)
		if err == nil {
			rules, err = rules.With(string(text))
		}
		if err != nil {
			panic(fmt.Sprintf("%s: %v", name, err))
		}
	}
	return rules
})

// With returns these rules followed by those of a document, which may be empty.
func (r *Rules) With(text string) (*Rules, error) {
	added, err := parse(text)
	if err != nil {
		return nil, err
	}
	all := &Rules{byResource: map[schema.GroupResource][]*rule{}}
	for resource, rules := range r.byResource {
		all.byResource[resource] = slices.Clone(rules)
	}
	for _, rule := range added {
		for _, resource := range rule.resources {
			all.byResource[resource] = append(all.byResource[resource], rule)
		}
	}
	return all, nil
}

// Skip says why an object is not restored.
type Skip string

// The reasons to skip. SkipNever overrules an earlier rule.
const (
	SkipFinished       Skip = "finished"
	SkipRebuilt        Skip = "rebuilt"
	SkipTransient      Skip = "transient"
	SkipClusterManaged Skip = "clusterManaged"
	SkipNever          Skip = "never"
)

// Status says what becomes of an object's status.
type Status string

// StatusKeep holds in a clone too.
const (
	StatusKeep Status = "keep"
	StatusDrop Status = "drop"
)

// Treatment is what the rules, taken together, say about one object.
type Treatment struct {
	Skip   Skip
	Status Status
	// Patches apply to the restored object, and ClonePatches too if it is cloned beside its original.
	Patches, ClonePatches []Patch
	// CloneStop is the last of ClonePatches that leaves the application stopped, if any does.
	CloneStop Patch
	// Unstoppable is why the object would not start again after a restore in place.
	Unstoppable string
	// Pause has the operator leave the object alone. Stop has it take the object's pods down.
	Pause, Stop Patch
	// Adopts lists the dependents that the operator takes back only if they have no owner.
	Adopts []schema.GroupResource
}

// For applies the rules to an object.
func (r *Rules) For(resource schema.GroupResource, obj kube.Object) (t Treatment) {
	for _, rule := range r.byResource[resource] {
		if !rule.matches(obj) {
			continue
		}
		t.Skip, t.Status, t.Adopts = cmp.Or(rule.skip, t.Skip), cmp.Or(rule.status, t.Status), append(t.Adopts, rule.adopts...)
		if rule.patch != nil {
			t.Patches = append(t.Patches, rule.patch)
		}
		if rule.clone != nil {
			t.ClonePatches = append(t.ClonePatches, rule.clone)
		}
		if rule.cloneStop != nil {
			t.ClonePatches, t.CloneStop = append(t.ClonePatches, rule.cloneStop), rule.cloneStop
		}
		if rule.stop != nil || rule.unstoppable != "" {
			t.Unstoppable = rule.unstoppable
		}
		if rule.pause != nil {
			t.Pause = rule.pause
		}
		if rule.stop != nil {
			t.Stop = rule.stop
		}
	}
	return t
}

// Rank orders resources: each has a higher rank than those that it is restored after.
func (r *Rules) Rank(resource schema.GroupResource) int { return r.rank(resource, nil) }

func (r *Rules) rank(resource schema.GroupResource, later []schema.GroupResource) (rank int) {
	later = append(later, resource)
	for _, rule := range r.byResource[resource] {
		for _, earlier := range rule.after {
			if !slices.Contains(later, earlier) { // a cycle has no right order
				rank = max(rank, r.rank(earlier, later)+1)
			}
		}
	}
	return rank
}

// Pausable returns the resources for which some rule has a pause or a stop, or forbids one, sorted.
func (r *Rules) Pausable() (resources []schema.GroupResource) {
	for resource, rules := range r.byResource {
		if slices.ContainsFunc(rules, func(rule *rule) bool { return rule.pause != nil || rule.stop != nil || rule.unstoppable != "" }) {
			resources = append(resources, resource)
		}
	}
	slices.SortFunc(resources, func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) })
	return resources
}

// Manages reports whether manager, which is of a resource, manages an object of some kind without being its owner.
func (r *Rules) Manages(resource schema.GroupResource, manager kube.Object, kind string, obj kube.Object) bool {
	return slices.ContainsFunc(r.byResource[resource], func(rule *rule) bool {
		return rule.manages != nil && rule.matches(manager) && rule.manages.links(manager, kind, obj)
	})
}

// MapNamespaces applies a mapping to the fields of an object that the rules say hold a namespace.
// It reports whether that changed any.
func (r *Rules) MapNamespaces(resource schema.GroupResource, obj map[string]any, mapping func(string) string) (changed bool) {
	for _, rule := range r.byResource[resource] {
		for _, path := range rule.namespaces {
			changed = rewrite(obj, path, mapping) || changed
		}
	}
	return changed
}

// rewrite changes the strings at a path, in every item of the lists on the way.
func rewrite(value any, path []string, change func(string) string) (changed bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			changed = rewrite(item, path, change) || changed
		}
	case map[string]any:
		if len(path) > 1 {
			return rewrite(value[path[0]], path[1:], change)
		}
		if text, _ := value[path[0]].(string); text != "" && change(text) != text {
			value[path[0]], changed = change(text), true
		}
	}
	return changed
}
