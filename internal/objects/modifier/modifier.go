// Package modifier patches objects on restore, by rules in Velero's resource-modifier format.
package modifier

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/kubernetes/scheme"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/userfile"
)

type documentSpec struct {
	Version string     `json:"version"`
	Rules   []ruleSpec `json:"resourceModifierRules"`
}

type ruleSpec struct {
	Conditions       conditionsSpec  `json:"conditions"`
	Patches          []operationSpec `json:"patches"`
	MergePatches     []fragmentSpec  `json:"mergePatches"`
	StrategicPatches []fragmentSpec  `json:"strategicPatches"`
}

type conditionsSpec struct {
	GroupResource     string                `json:"groupResource"`
	Namespaces        []string              `json:"namespaces"`
	ResourceNameRegex string                `json:"resourceNameRegex"`
	LabelSelector     *metav1.LabelSelector `json:"labelSelector"`
	Matches           []matchSpec           `json:"matches"`
}

type matchSpec struct {
	Path  string           `json:"path"`
	Value userfile.Literal `json:"value"`
}

type operationSpec struct {
	Operation string           `json:"operation"`
	From      string           `json:"from"`
	Path      string           `json:"path"`
	Value     userfile.Literal `json:"value"`
}

type fragmentSpec struct {
	PatchData userfile.Literal `json:"patchData"`
}

// Rules is a valid set of rules. A nil *Rules applies nothing. It is safe for concurrent use.
type Rules struct{ rules []rule }

type rule struct {
	path       string
	conditions conditions
	patches    []patch
}

// Parse reads and validates a document. It returns nil for "". Its errors are marked as bad input.
func Parse(text string) (*Rules, error) {
	if text == "" {
		return nil, nil
	}
	rules, err := parse(text)
	if err != nil {
		return nil, badinput.Errorf("resource modifiers: %w", err)
	}
	return &Rules{rules}, nil
}

func parse(text string) ([]rule, error) {
	doc, err := userfile.Decode[documentSpec](text)
	if err != nil {
		return nil, err
	}
	if _, err := userfile.OneOf("version", doc.Version, "v1"); err != nil {
		return nil, err
	}
	if len(doc.Rules) == 0 {
		return nil, errors.New("resourceModifierRules needs at least one rule")
	}
	rules := make([]rule, len(doc.Rules))
	for i, spec := range doc.Rules {
		r := &rules[i]
		r.path = fmt.Sprintf("resourceModifierRules[%d]", i)
		if r.conditions, err = spec.Conditions.compile(); err != nil {
			return nil, fmt.Errorf("%s.conditions: %w", r.path, err)
		}
		if r.patches, err = spec.compilePatches(r.conditions.groupResource); err != nil {
			return nil, fmt.Errorf("%s: %w", r.path, err)
		}
	}
	return rules, nil
}

// Apply patches obj in place with every rule that matches it as it was before any
// rule. After an error, obj is unchanged.
func (r *Rules) Apply(gr schema.GroupResource, obj *unstructured.Unstructured) error {
	return r.apply(gr, obj, false)
}

// ApplyToManifest is Apply for a manifest, such as one in a Helm release. A manifest lacks the
// defaults and the status that a rule may rely on, so a rule that fails is skipped.
func (r *Rules) ApplyToManifest(gr schema.GroupResource, obj *unstructured.Unstructured) {
	_ = r.apply(gr, obj, true) // Apply reports any error, for the object itself
}

func (r *Rules) apply(gr schema.GroupResource, obj *unstructured.Unstructured, skipMisfits bool) error {
	if r == nil {
		return nil
	}
	var original, current []byte
	for _, rule := range r.rules {
		if !rule.conditions.matchMetadata(gr, obj) {
			continue
		}
		var err error
		if original == nil {
			if original, err = json.Marshal(obj.Object); err != nil {
				return fmt.Errorf("resource modifiers: %w", err)
			}
			current = original
		}
		if !rule.conditions.matchContent(original) {
			continue
		}
		if patched, err := rule.apply(current, obj.GroupVersionKind()); err == nil {
			current = patched
		} else if !skipMisfits {
			return fmt.Errorf("%s.%w", rule.path, err)
		}
	}
	if slices.Equal(original, current) {
		return nil
	}
	var patched unstructured.Unstructured
	if err := patched.UnmarshalJSON(current); err != nil || patched.GetName() == "" || patched.GetAPIVersion() == "" {
		// The decoder's own message quotes the whole object, which may be a Secret.
		return errors.New("resource modifiers: the patched object lacks its apiVersion, kind or name")
	}
	// Claims and pods are decoded here before an API server sees them.
	if typed, err := scheme.Scheme.New(obj.GroupVersionKind()); err == nil && kube.HasHugeExponent(current) {
		if _, err := kube.Vet(current, typed); err != nil {
			return fmt.Errorf("resource modifiers: %w", err)
		}
	}
	obj.Object = patched.Object
	return nil
}

// maxObjectSize is far above what an API server accepts. It stops copy operations that keep doubling an object.
const maxObjectSize = 16 << 20

func (r rule) apply(object []byte, gvk schema.GroupVersionKind) ([]byte, error) {
	patched := object
	for _, p := range r.patches {
		var err error
		patched, err = p.apply(patched, gvk)
		switch {
		case errors.Is(err, errTestFailed):
			return object, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w", p.path, err)
		case len(patched) > maxObjectSize:
			return nil, fmt.Errorf("%s: the object grew past the limit of %d MiB", p.path, maxObjectSize>>20)
		}
	}
	return patched, nil
}

// Warnings describes each rule that matches none of the given resources, or none of the namespaces.
func (r *Rules) Warnings(known []schema.GroupResource, namespaces []string) []string {
	if r == nil {
		return nil
	}
	names := make([]string, len(known))
	for i, gr := range known {
		names[i] = gr.String()
	}
	var warnings []string
	for _, rule := range r.rules {
		if word := rule.conditions.groupResource; !slices.ContainsFunc(known, rule.conditions.matchResource) {
			warnings = append(warnings, fmt.Sprintf("%s: no resource matches groupResource %q%s", rule.path, word, badinput.Nearest(word, names)))
		}
		if words := rule.conditions.namespaces; len(words) > 0 && !slices.ContainsFunc(namespaces, rule.conditions.matchNamespace) {
			warnings = append(warnings, fmt.Sprintf("%s: no namespace of the backup matches %q%s", rule.path, words, badinput.Nearest(words[0], namespaces)))
		}
	}
	return warnings
}
