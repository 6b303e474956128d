package objects

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/objdiff"
)

// compare notes what the server's answer lacks of what was sent.
func (it *Item) compare(sent *unstructured.Unstructured, answer kube.Object) error {
	stored, err := answer.Unstructured()
	if err != nil {
		return fmt.Errorf("decode the server's answer: %w", err)
	}
	if loss := objdiff.Compare(sent, stored); loss.Any() {
		if it.loss == nil {
			it.loss = &objdiff.Loss{}
		}
		it.loss.Add(loss)
	}
	return nil
}

// reportLosses comes last, so that an object that lost a field still gets its data, owners and dependents.
func (r *Restorer) reportLosses(context.Context) error {
	for _, it := range r.Contents.Where(func(it *Item) bool { return it.loss != nil && it.Result.Outcome != v1alpha1.OutcomeFailed }) {
		if changed := it.loss.Changed; len(changed) > 0 {
			it.Warn("the cluster changed %s", badinput.Enumerate(changed))
		}
		if dropped := it.loss.Dropped; len(dropped) > 0 {
			it.Fail(v1alpha1.ReasonDiffers, "the cluster stores it without %s: upgrade its CRD or the cluster and restore with %s, or remove that with a modifier",
				badinput.Enumerate(dropped), updatePolicy())
		}
	}
	return nil
}
