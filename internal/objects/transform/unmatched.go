package transform

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// Unmatched finds the mappings that apply to no object, as a mistyped one does.
type Unmatched struct {
	classes, images []string
	seenClasses     map[string]bool
}

// NewUnmatched starts with every mapping unmatched.
func NewUnmatched(m Mappings) *Unmatched {
	return &Unmatched{classes: slices.Sorted(maps.Keys(m.StorageClasses)), images: slices.Sorted(maps.Keys(m.Images)), seenClasses: map[string]bool{}}
}

// See marks as matched the mappings that apply to an object.
func (u *Unmatched) See(resource schema.GroupResource, saved kube.Object) {
	_, hasPods := kube.PodTemplatePath(resource)
	if len(u.classes)+len(u.images) == 0 || !hasPods && resource != kube.Claims && resource != kube.PersistentVolumes {
		return
	}
	obj, err := saved.Unstructured()
	if err != nil {
		return // Restoring it will say so.
	}
	rewriter{class: u.seeClass, image: u.seeImage}.object(resource, obj.Object)
}

func (u *Unmatched) seeClass(class string) string {
	u.seenClasses[class] = true
	u.classes = slices.DeleteFunc(u.classes, func(old string) bool { return old == class })
	return class
}

func (u *Unmatched) seeImage(reference string) string {
	u.images = slices.DeleteFunc(u.images, func(prefix string) bool { return hasImagePrefix(reference, prefix) })
	return reference
}

// Warnings describes each mapping that is still unmatched.
func (u *Unmatched) Warnings() (warnings []string) {
	for _, class := range u.classes {
		warnings = append(warnings, fmt.Sprintf("%s: no selected object has the class %q%s", option.StorageClassMappings,
			class, badinput.Nearest(class, slices.Sorted(maps.Keys(u.seenClasses)))))
	}
	for _, prefix := range u.images {
		warnings = append(warnings, fmt.Sprintf("%s: no selected object has an image with the prefix %q", option.ImageMappings, prefix))
	}
	return warnings
}
