package operators

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/userfile"
)

type document struct {
	Version string        `json:"version"`
	Rules   []writtenRule `json:"rules"`
}

type writtenRule struct {
	Resources   []string         `json:"resources"`
	When        *condition       `json:"when"`
	Unless      *condition       `json:"unless"`
	Skip        Skip             `json:"skip"`
	Status      Status           `json:"status"`
	Patch       userfile.Literal `json:"patch"`
	Clone       userfile.Literal `json:"clone"`
	Pause       userfile.Literal `json:"pause"`
	Stop        userfile.Literal `json:"stop"`
	CloneStop   userfile.Literal `json:"cloneStop"`
	Unstoppable string           `json:"unstoppable"`
	After       []string         `json:"after"`
	Adopts      []string         `json:"adopts"`
	Namespaces  []string         `json:"namespaces"`
	Manages     *management      `json:"manages"`
}

// rule is a writtenRule that has been checked.
type rule struct {
	resources, after, adopts  []schema.GroupResource
	when, unless              *condition
	skip                      Skip
	status                    Status
	patch, clone, pause, stop Patch
	cloneStop                 Patch
	unstoppable               string
	namespaces                [][]string
	manages                   *management
}

func parse(text string) ([]*rule, error) {
	if text == "" {
		return nil, nil
	}
	doc, err := userfile.Decode[document](text)
	switch {
	case err != nil:
		return nil, fmt.Errorf("operator rules: %w", err)
	case !strings.EqualFold(doc.Version, "v1"):
		return nil, badinput.Errorf(`operator rules: the document needs "version: v1", not %q`, doc.Version)
	case len(doc.Rules) == 0:
		return nil, badinput.Errorf("operator rules: the document has no rules")
	}
	rules := make([]*rule, len(doc.Rules))
	for i, written := range doc.Rules {
		if rules[i], err = written.check(); err != nil {
			return nil, badinput.Errorf("operator rules: rule %d: %w", i+1, err)
		}
	}
	return rules, nil
}

func (w writtenRule) check() (*rule, error) {
	r := &rule{when: w.When, unless: w.Unless, manages: w.Manages, unstoppable: w.Unstoppable}
	err := cmp.Or(
		parseResources("resources", w.Resources, &r.resources), parseResources("after", w.After, &r.after), parseResources("adopts", w.Adopts, &r.adopts),
		parseChoice("skip", w.Skip, &r.skip, SkipFinished, SkipRebuilt, SkipTransient, SkipClusterManaged, SkipNever),
		parseChoice("status", w.Status, &r.status, StatusKeep, StatusDrop),
		parsePatch("patch", w.Patch, &r.patch), parsePatch("clone", w.Clone, &r.clone), parsePatch("pause", w.Pause, &r.pause), parsePatch("stop", w.Stop, &r.stop),
		parsePatch("cloneStop", w.CloneStop, &r.cloneStop),
		w.When.check("when"), w.Unless.check("unless"), w.Manages.check(),
	)
	if err != nil {
		return nil, err
	}
	for _, field := range w.Namespaces {
		path := strings.Split(field, ".")
		if slices.Contains(path, "") || strings.ContainsAny(field, "[]/ ") {
			return nil, fmt.Errorf("namespaces: %q is not a field such as spec.target.namespace; lists on the way need no index", field)
		}
		r.namespaces = append(r.namespaces, path)
	}
	return r, r.checkSense()
}

// checkSense refuses a rule that would not do what it seems to.
func (r *rule) checkSense() error {
	builtIn := slices.IndexFunc(r.resources, func(resource schema.GroupResource) bool { return !kube.Resource{Group: resource.Group}.Custom() })
	switch {
	case len(r.resources) == 0:
		return errors.New("it needs resources, such as [widgets.example.com]")
	case reflect.DeepEqual(r, &rule{resources: r.resources, when: r.when, unless: r.unless}):
		return errors.New("it does nothing: give it skip, status, patch, clone, cloneStop, pause, stop, unstoppable, after, adopts, namespaces or manages")
	case len(r.after)+len(r.namespaces) > 0 && (r.when != nil || r.unless != nil):
		return errors.New("after and namespaces apply to whole resources, so they do not go with when or unless")
	case builtIn >= 0 && (r.pause != nil || r.stop != nil || r.unstoppable != "" || r.manages != nil):
		return fmt.Errorf("pause, stop, unstoppable and manages are for custom resources, and %s is not one", r.resources[builtIn])
	case r.pause["status"] != nil || r.stop["status"] != nil:
		return errors.New("pause and stop cannot change status")
	}
	return nil
}

// coreResources are those of the group with no name that a rule has any use for.
var coreResources = []schema.GroupResource{
	kube.ConfigMaps, kube.Endpoints, kube.Claims, kube.PersistentVolumes, kube.Pods, kube.Secrets, kube.ServiceAccounts, kube.Services,
}

func parseResources(key string, names []string, into *[]schema.GroupResource) error {
	for _, name := range names {
		resource := schema.ParseGroupResource(name)
		if len(validation.IsDNS1123Subdomain(name)) > 0 || resource.Group == "" && !slices.Contains(coreResources, resource) {
			return fmt.Errorf("%s: %q is not a resource's full name in lower case, such as widgets.example.com or pods", key, name)
		}
		*into = append(*into, resource)
	}
	return nil
}

func parseChoice[T ~string](key string, word T, into *T, choices ...T) error {
	var names []string
	for _, choice := range choices {
		if names = append(names, string(choice)); strings.EqualFold(string(word), string(choice)) {
			*into = choice
		}
	}
	if word != "" && *into == "" {
		return fmt.Errorf("%s is one of %s, not %q", key, strings.Join(names, ", "), word)
	}
	return nil
}

func parsePatch(key string, text userfile.Literal, into *Patch) error {
	if text == "" {
		return nil
	}
	var patch map[string]any
	if utiljson.Unmarshal([]byte(text), &patch) != nil || len(patch) == 0 {
		return fmt.Errorf("%s must be part of an object, such as {spec: {paused: true}}, not %.80q", key, text)
	}
	for field, value := range patch {
		if slices.Contains([]string{"apiVersion", "kind", "annotations", "labels"}, field) || strings.Contains(field, ".") {
			return fmt.Errorf("%s cannot set %q; write it as part of an object, such as {spec: {paused: true}}", key, field)
		}
		if field == "metadata" {
			if err := checkMetadata(value); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	*into = patch
	return nil
}

func checkMetadata(value any) error {
	errOther := errors.New("of metadata, it can change only single labels and annotations")
	metadata, _ := value.(map[string]any)
	if len(metadata) == 0 {
		return errOther
	}
	for section, value := range metadata {
		entries, _ := value.(map[string]any)
		if section != "labels" && section != "annotations" || entries == nil {
			return errOther
		}
		for name, value := range entries {
			if _, isText := value.(string); !isText && value != nil {
				return fmt.Errorf(`the value of %s must be text: put it in quotes, as "%v"`, name, value)
			}
		}
	}
	return nil
}

func (c *condition) check(key string) error {
	switch {
	case c == nil:
	case len(c.Labels)+len(c.Annotations)+len(c.Fields)+len(c.OwnedBy) == 0:
		return fmt.Errorf("%s needs labels, annotations, fields or ownedBy", key)
	case c.OwnedBy != "" && (c.OwnedBy == strings.ToLower(c.OwnedBy) || strings.ContainsAny(c.OwnedBy, "/ ")):
		return fmt.Errorf("%s: ownedBy is a kind and its group, such as Widget.example.com, not %q", key, c.OwnedBy)
	}
	return nil
}

func (m *management) check() error {
	if m != nil && ((m.NameLabel == "") == (m.References == "") || m.References != "" && m.NamespaceLabel != "") {
		return errors.New("manages needs either references, or nameLabel and perhaps namespaceLabel")
	}
	return nil
}
