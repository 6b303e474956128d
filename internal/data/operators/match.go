package operators

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/kube"
)

// anyValue stands for a label, annotation or field that is present.
const anyValue = "*"

// condition holds for an object that has all that it lists.
type condition struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	// Fields is keyed by gjson path.
	Fields map[string]string `json:"fields"`
	// OwnedBy is the KIND.GROUP of an owner.
	OwnedBy string `json:"ownedBy"`
}

func (r *rule) matches(obj kube.Object) bool {
	return (r.when == nil || r.when.holds(obj)) && (r.unless == nil || !r.unless.holds(obj))
}

func (c *condition) holds(obj kube.Object) bool {
	has := func(wanted map[string]string, get func(string) gjson.Result) bool {
		for key, value := range wanted {
			if found := get(key); !found.Exists() || value != anyValue && found.String() != value {
				return false
			}
		}
		return true
	}
	return has(c.Labels, func(key string) gjson.Result { return obj.Meta("labels." + gjson.Escape(key)) }) &&
		has(c.Annotations, func(key string) gjson.Result { return obj.Meta("annotations." + gjson.Escape(key)) }) &&
		has(c.Fields, obj.Get) &&
		(c.OwnedBy == "" || slices.ContainsFunc(obj.Meta("ownerReferences").Array(), func(owner gjson.Result) bool {
			return schema.FromAPIVersionAndKind(owner.Get("apiVersion").Str, owner.Get("kind").Str).GroupKind().String() == c.OwnedBy
		}))
}

// management says how to tell the objects that something manages without owning them.
type management struct {
	// NameLabel and NamespaceLabel are on the managed object, and name its manager.
	NameLabel      string `json:"nameLabel"`
	NamespaceLabel string `json:"namespaceLabel"`
	// References is the manager's field that has the name, and perhaps the kind and namespace, of one object or of each in a list.
	References string `json:"references"`
}

func (m *management) links(manager kube.Object, kind string, obj kube.Object) bool {
	if m.References != "" {
		return slices.ContainsFunc(manager.Get(m.References).Array(), func(ref gjson.Result) bool {
			return ref.Get("name").Str == obj.Name && cmp.Or(ref.Get("kind").Str, kind) == kind &&
				cmp.Or(ref.Get("namespace").Str, manager.Namespace) == obj.Namespace
		})
	}
	namespace := obj.Namespace
	if m.NamespaceLabel != "" {
		namespace = obj.Label(m.NamespaceLabel)
	}
	return obj.Label(m.NameLabel) == manager.Name && (manager.Namespace == "" || namespace == manager.Namespace)
}
