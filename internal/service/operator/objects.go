package operator

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/service"
)

const pageSize = 500

// ErrNotFound is wrapped by the error for a name that no object has.
var ErrNotFound = errors.New("not found")

// Objects are the custom resources of one kind in the operator's namespace.
type Objects[T client.Object] struct {
	// Noun is what messages call one of them.
	Noun string
	// Kind is what the API calls one.
	Kind string

	client    client.Client
	newObject func() T
	newList   func() client.ObjectList
	// refusal, if set, is the answer to every reading and creation.
	refusal error
}

// pointer constrains a type parameter to *T, which has the methods of client.Object.
type pointer[T any] interface {
	*T
	client.Object
}

type listPointer[L any] interface {
	*L
	client.ObjectList
}

func objectsOf[T, L any, PT pointer[T], PL listPointer[L]](c client.Client, kind, noun string) Objects[PT] {
	return Objects[PT]{
		Noun: noun, client: c, Kind: kind,
		newObject: func() PT { return new(T) },
		newList:   func() client.ObjectList { return PL(new(L)) },
	}
}

// List returns all of them.
func (o Objects[T]) List(ctx context.Context) (all []T, err error) {
	if o.refusal != nil {
		return nil, o.refusal
	}
	for next := ""; ; {
		page := o.newList()
		if err := o.client.List(ctx, page, client.Limit(pageSize), client.Continue(next)); err != nil {
			return nil, fmt.Errorf("list the %ss: %w", o.Noun, err)
		}
		err := meta.EachListItem(page, func(item runtime.Object) error {
			all = append(all, o.typed(item.(T)))
			return nil
		})
		if next = page.GetContinue(); err != nil || next == "" {
			return all, err
		}
	}
}

// Get returns one by name.
func (o Objects[T]) Get(ctx context.Context, name string) (T, error) {
	if o.refusal != nil {
		return o.newObject(), o.refusal
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return o.newObject(), badinput.Errorf("%s %q: %w", o.Noun, name, ErrNotFound)
	}
	object, err := o.fetch(ctx, name)
	if apierrors.IsNotFound(err) {
		all, _ := o.List(ctx) // only for a hint
		return object, badinput.Errorf("%s %q: %w%s", o.Noun, name, ErrNotFound, badinput.Nearest(name, service.Names(all)))
	}
	return object, o.explain("read", name, err)
}

func (o Objects[T]) fetch(ctx context.Context, name string) (T, error) {
	object := o.newObject()
	err := o.client.Get(ctx, client.ObjectKey{Name: name}, object)
	return o.typed(object), err
}

// Create submits a new one. A field that the cluster's definitions lack is an error, and is not dropped.
func (o Objects[T]) Create(ctx context.Context, object T) error {
	if o.refusal != nil {
		return o.refusal
	}
	return o.explain("create", object.GetName(), o.client.Create(ctx, object))
}

// Patch sends only what change alters, and never to another object that has taken the name.
func (o Objects[T]) Patch(ctx context.Context, object T, change func()) error {
	before := object.DeepCopyObject().(T)
	before.SetUID("") // so that the patch holds the UID, which the server then compares
	change()
	return o.explain("change", object.GetName(), o.client.Patch(ctx, object, client.MergeFrom(before)))
}

// Annotate sets one annotation, or removes it if value is empty.
func (o Objects[T]) Annotate(ctx context.Context, object T, key, value string) error {
	return o.Patch(ctx, object, func() {
		annotations := object.GetAnnotations()
		if annotations == nil {
			annotations = map[string]string{}
		}
		annotations[key] = value
		if value == "" {
			delete(annotations, key)
		}
		object.SetAnnotations(annotations)
	})
}

// Remove deletes the object, and nothing in a repository.
func (o Objects[T]) Remove(ctx context.Context, object T) error {
	err := o.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	return o.explain("delete", object.GetName(), client.IgnoreNotFound(err))
}

// typed puts back the kind, which decoding clears, and drops the field managers, which nobody wants printed.
func (o Objects[T]) typed(object T) T {
	object.GetObjectKind().SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(o.Kind))
	object.SetManagedFields(nil)
	return object
}

func (o Objects[T]) explain(verb, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsAlreadyExists(err):
		return badinput.Mark(takenError{o.Noun, name, err})
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return badinput.Errorf("%s %s %s: %w", verb, o.Noun, name, err)
	default:
		return fmt.Errorf("%s %s %s: %w", verb, o.Noun, name, err)
	}
}

type takenError struct {
	noun, name string
	cause      error
}

func (e takenError) Error() string {
	return fmt.Sprintf("a %s named %q exists: choose another name, or delete it first", e.noun, e.name)
}

func (e takenError) Unwrap() error { return e.cause }
