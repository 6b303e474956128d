package localvolume

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// object is a pointer to an API type.
type object interface {
	comparable
	metav1.Object
}

// view shows those of an informer's objects that no selector can pick out.
type view[T object] struct {
	cache.TypedSharedIndexInformer[T]
	keep func(T) bool
}

// newView caches only the names of the objects that keep rejects.
func newView[E any, T interface {
	*E
	object
}](informer cache.SharedIndexInformer, keep func(T) bool) view[T] {
	// This fails only for an informer that has started.
	_ = informer.SetTransform(func(item any) (any, error) {
		obj, ok := item.(T)
		if !ok {
			return item, nil
		}
		if obj.SetManagedFields(nil); keep(obj) {
			return obj, nil
		}
		return nameOnly[E, T](obj), nil
	})
	return view[T]{cache.NewTypedSharedIndexInformer[T](informer), keep}
}

func nameOnly[E any, T interface {
	*E
	object
}](obj T) T {
	stub := T(new(E))
	stub.SetNamespace(obj.GetNamespace())
	stub.SetName(obj.GetName())
	stub.SetUID(obj.GetUID())
	stub.SetResourceVersion(obj.GetResourceVersion())
	return stub
}

func everything[T object](T) bool { return true }

func (v view[T]) get(key string) (found T, ok bool) {
	item, _, _ := v.GetStore().GetByKey(key) // a store in memory cannot fail
	found, ok = item.(T)
	return found, ok && v.keep(found)
}

func (v view[T]) all() (all []T) {
	for _, item := range v.GetStore().List() {
		if obj, ok := item.(T); ok && v.keep(obj) {
			all = append(all, obj)
		}
	}
	return all
}

// onChange calls changed with each object that appears or changes, and again at every resync.
func (v view[T]) onChange(changed func(T)) error {
	_, err := v.AddTypedEventHandler(cache.TypedFilteringResourceEventHandler[T]{
		FilterFunc: v.keep,
		Handler:    cache.TypedResourceEventHandlerFuncs[T]{AddFunc: changed, UpdateFunc: func(_, now T) { changed(now) }},
	})
	return err
}

func (v view[T]) onDelete(deleted func()) error {
	_, err := v.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{DeleteFunc: func(cache.DeletedObject[T]) { deleted() }})
	return err
}

func keyOf(obj metav1.Object) string { return cache.MetaObjectToName(obj).String() }
