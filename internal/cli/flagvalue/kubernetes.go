package flagvalue

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Selector is kubectl's label selector. Repeating the flag narrows it.
func Selector(target **metav1.LabelSelector) pflag.Value {
	return Func("SELECTOR", func(text string) error {
		if *target == nil {
			*target = &metav1.LabelSelector{}
		}
		return narrow(*target, text)
	})
}

var orPattern = regexp.MustCompile(`\s+(?i:or)\s+`)

// OrSelectors is selectors with " or " between them. Repeating the flag adds more.
func OrSelectors(target *[]*metav1.LabelSelector) pflag.Value {
	return Func("SELECTORS", func(text string) error {
		for _, part := range orPattern.Split(text, -1) {
			selector := &metav1.LabelSelector{}
			if err := narrow(selector, part); err != nil {
				return err
			}
			*target = append(*target, selector)
		}
		return nil
	})
}

var selectorOperators = map[selection.Operator]metav1.LabelSelectorOperator{
	selection.Equals:       metav1.LabelSelectorOpIn,
	selection.DoubleEquals: metav1.LabelSelectorOpIn,
	selection.In:           metav1.LabelSelectorOpIn,
	selection.NotEquals:    metav1.LabelSelectorOpNotIn,
	selection.NotIn:        metav1.LabelSelectorOpNotIn,
	selection.Exists:       metav1.LabelSelectorOpExists,
	selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
}

// narrow stands in for metav1.ParseToLabelSelector, which refuses != and keeps only one of "a=1,a=2".
func narrow(selector *metav1.LabelSelector, text string) error {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return err
	}
	if len(requirements) == 0 {
		return errEmpty
	}
	for _, requirement := range requirements {
		key, values := requirement.Key(), requirement.ValuesUnsorted()
		operator, ok := selectorOperators[requirement.Operator()]
		if !ok {
			return errors.New("labels cannot be compared with < or >")
		}
		if _, taken := selector.MatchLabels[key]; !taken && operator == metav1.LabelSelectorOpIn && len(values) == 1 {
			selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set{key: values[0]})
			continue
		}
		slices.Sort(values)
		selector.MatchExpressions = append(selector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: values})
	}
	return nil
}

// Resources is "cpu=500m,memory=1Gi".
func Resources(target *corev1.ResourceList) pflag.Value {
	return eachItem("NAME=AMOUNT,...", ",", func(item string) error {
		key, text, _ := cut(item, "=")
		name := corev1.ResourceName(strings.ToLower(key))
		amount, err := parseAmount(name, text)
		if err != nil {
			return fmt.Errorf("%q: %w", item, err)
		}
		if *target == nil {
			*target = corev1.ResourceList{}
		}
		(*target)[name] = amount
		return nil
	})
}

func parseAmount(name corev1.ResourceName, text string) (resource.Quantity, error) {
	switch name {
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return parseSize(text)
	case corev1.ResourceCPU:
		amount, err := resource.ParseQuantity(text)
		if err != nil || amount.Sign() < 0 {
			return amount, errors.New("use cores, such as 2 or 500m")
		}
		return amount, nil
	default:
		return resource.Quantity{}, errors.New("use cpu=, memory= or ephemeral-storage=")
	}
}

// Tolerations is taints as kubectl writes them, KEY[=VALUE][:EFFECT], or * for all.
func Tolerations(target *[]corev1.Toleration) pflag.Value {
	return eachItem("TAINTS", ",", func(item string) error {
		toleration, err := parseToleration(item)
		if err != nil {
			return fmt.Errorf("%q: %w", item, err)
		}
		*target = append(*target, toleration)
		return nil
	})
}

var taintEffects = []corev1.TaintEffect{
	corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute,
}

func parseToleration(text string) (corev1.Toleration, error) {
	toleration := corev1.Toleration{Operator: corev1.TolerationOpExists}
	taint, effect, hasEffect := strings.Cut(text, ":")
	if hasEffect {
		at := slices.IndexFunc(taintEffects, func(e corev1.TaintEffect) bool { return strings.EqualFold(string(e), effect) })
		if at < 0 {
			return toleration, fmt.Errorf("the effect is one of %q", taintEffects)
		}
		toleration.Effect = taintEffects[at]
	}
	if taint == "*" {
		return toleration, nil
	}
	var hasValue bool
	if toleration.Key, toleration.Value, hasValue = strings.Cut(taint, "="); hasValue {
		toleration.Operator = corev1.TolerationOpEqual
	}
	if len(validation.IsQualifiedName(toleration.Key))+len(validation.IsValidLabelValue(toleration.Value)) > 0 {
		return toleration, errors.New("use KEY[=VALUE][:EFFECT], or * for every taint")
	}
	return toleration, nil
}
