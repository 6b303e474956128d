package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

type objectName struct{ namespace, name string }

// Order says which objects of a resource come first. The zero value orders nothing.
type Order struct {
	ranks map[schema.GroupResource]map[objectName]int
}

// NewOrder reads a map from a resource to its comma-separated objects, each
// namespace/name, or name if cluster-scoped. Its errors are marked as bad input.
func NewOrder(ordered map[string]string, known []kube.Resource) (Order, error) {
	order := Order{ranks: map[schema.GroupResource]map[objectName]int{}}
	for _, key := range slices.Sorted(maps.Keys(ordered)) {
		word := strings.ToLower(strings.TrimSpace(key))
		r, ok := resolveName(word, known)
		if !ok {
			return Order{}, badinput.Errorf("%s: no resource is called %q%s", option.OrderedResources, word, nearestResource(word, known))
		}
		if order.Has(r) {
			return Order{}, badinput.Errorf("%s: %s is given twice; join its lists", option.OrderedResources, r)
		}
		ranks, err := parseRanks(r, ordered[key])
		if err != nil {
			return Order{}, err
		}
		order.ranks[r.GroupResource()] = ranks
	}
	return order, nil
}

func parseRanks(r kube.Resource, list string) (map[objectName]int, error) {
	ranks := map[objectName]int{}
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		object, err := parseObjectName(r, item)
		if err != nil {
			return nil, err
		}
		if _, ok := ranks[object]; ok {
			return nil, badinput.Errorf("%s: %s lists %q twice", option.OrderedResources, r, item)
		}
		ranks[object] = len(ranks)
	}
	if len(ranks) == 0 {
		return nil, badinput.Errorf("%s: %s lists no objects", option.OrderedResources, r)
	}
	return ranks, nil
}

func parseObjectName(r kube.Resource, item string) (objectName, error) {
	namespace, name, hasSlash := strings.Cut(item, "/")
	if !r.Namespaced {
		if hasSlash {
			return objectName{}, badinput.Errorf("%s: %s is cluster-scoped, so %q must be a bare name", option.OrderedResources, r, item)
		}
		return objectName{name: item}, nil
	}
	namespace, name = strings.TrimSpace(namespace), strings.TrimSpace(name)
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return objectName{}, badinput.Errorf("%s: %s is namespaced, so %q must be namespace/name", option.OrderedResources, r, item)
	}
	return objectName{strings.ToLower(namespace), name}, nil
}

// Has reports whether any object of r has a rank.
func (o Order) Has(r kube.Resource) bool { return len(o.ranks[r.GroupResource()]) > 0 }

// Rank returns an object's place among those of its resource, from 0, if it has one.
func (o Order) Rank(r kube.Resource, namespace, name string) (int, bool) {
	rank, ok := o.ranks[r.GroupResource()][objectName{namespace, name}]
	return rank, ok
}

// WithoutUnknown drops from NewOrder's map the resources that are not known, and returns a warning for each.
func WithoutUnknown(ordered map[string]string, known []kube.Resource) (rest map[string]string, warnings []string) {
	rest = maps.Clone(ordered)
	for _, key := range slices.Sorted(maps.Keys(ordered)) {
		if _, ok := resolveName(strings.ToLower(strings.TrimSpace(key)), known); !ok {
			delete(rest, key)
			warnings = append(warnings, fmt.Sprintf("%s: no resource is called %q", option.OrderedResources, key))
		}
	}
	return rest, warnings
}
