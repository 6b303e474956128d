package flagvalue_test

import (
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
)

func parse[T any](t *testing.T, flag func(*T) pflag.Value, texts ...string) (target T) {
	t.Helper()
	value := flag(&target)
	for _, text := range texts {
		require.NoError(t, value.Set(text), text)
	}
	return target
}

func refuses[T any](t *testing.T, flag func(*T) pflag.Value, texts ...string) {
	t.Helper()
	for _, text := range append(texts, "", " ") {
		require.Error(t, flag(new(T)).Set(text), "%q", text)
	}
}

func TestList(t *testing.T) {
	list := func(target *[]string) pflag.Value { return flagvalue.List("NAMES", target) }
	require.Equal(t, []string{"a", "b", "c"}, parse(t, list, "a, b,", "c\r"))
	refuses(t, list, ",")
	require.Equal(t, []string{"a,b ", "c"}, parse(t, flagvalue.Paths, "a,b ", "c"))
}

func TestSize(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "512Mi": 512 << 20, "1.5GiB": 3 << 29, "10 MB": 1e7, "4K": 4000, "100": 100} {
		size := parse(t, flagvalue.Size, text)
		require.Equal(t, want, size.Value(), text)
	}
	refuses(t, flagvalue.Size, "500m", "-1Gi", "lots", "1e999999999", "99999999999Pi")
}

func TestDuration(t *testing.T) {
	duration := func(target *time.Duration) pflag.Value {
		return flagvalue.Duration(func(d time.Duration) { *target = d })
	}
	for text, want := range map[string]time.Duration{"0": 0, "720h0m0s": 720 * time.Hour, "30d": 720 * time.Hour, "1d12h": 36 * time.Hour} {
		require.Equal(t, want, parse(t, duration, text))
	}
	refuses(t, duration, "30", "-1h", "999999d", "1d-1h", "d")
}

func TestMappings(t *testing.T) {
	namespaces := func(target *map[string]string) pflag.Value { return flagvalue.Mapping(target, ":=") }
	require.Equal(t, map[string]string{"a": "b", "c": "d", "e": "f"}, parse(t, namespaces, "a:b, c : d", "e=f"))
	refuses(t, namespaces, "a", "a:", ":b", "a:b:c", "a:b,a:c")

	images := func(target *map[string]string) pflag.Value { return flagvalue.Mapping(target, "=") }
	require.Equal(t, map[string]string{"old:5000/app:1": "new/app:2"}, parse(t, images, "old:5000/app:1=new/app:2"))
	refuses(t, images, "old:new")

	require.Equal(t, map[string]string{"a": "", "b": "x=y", "c": "1,2"}, parse(t, flagvalue.Pairs, `a=,b=x=y,"c=1,2"`))
	refuses(t, flagvalue.Pairs, "a", "=b", "a=1,a=2", "a=1\nb=2")

	require.Equal(t, map[string]string{"pods": "n/a,n/b", "pv": "c"}, parse(t, flagvalue.OrderedResources, "pods=n/a, n/b; pv=c"))
	refuses(t, flagvalue.OrderedResources, "pods", "pods=", "pods=n/a,pv=c")
}

func TestSelectorMeansWhatKubectlsDoes(t *testing.T) {
	sets := []labels.Set{{}, {"a": "1"}, {"a": "2"}, {"a": ""}, {"a": "1", "b": "2"}, {"b": "3"}}
	for _, text := range []string{"a=1", "a==1,b=2", "a!=1", "a=1,a=2", "a in (1,2),!b", "b,a notin (1)", "a="} {
		want, err := labels.Parse(text)
		require.NoError(t, err)
		got, err := metav1.LabelSelectorAsSelector(parse(t, flagvalue.Selector, text))
		require.NoError(t, err)
		for _, set := range sets {
			require.Equal(t, want.Matches(set), got.Matches(set), "%s on %v", text, set)
		}
	}
	refuses(t, flagvalue.Selector, "a>1", "a=1 or b=2", "a=(")
}

func TestOrSelectors(t *testing.T) {
	require.Equal(t, []*metav1.LabelSelector{
		{MatchLabels: map[string]string{"app": "editor"}},
		{MatchLabels: map[string]string{"color": "or", "b": "2"}},
	}, parse(t, flagvalue.OrSelectors, "app=editor OR color=or,b=2"))
	refuses(t, flagvalue.OrSelectors, "a=1 or ", " or a=1")
}

func TestMoverShapes(t *testing.T) {
	require.Equal(t, corev1.ResourceList{"cpu": resource.MustParse("500m"), "memory": resource.MustParse("1Gi")},
		parse(t, flagvalue.Resources, "CPU=500m,memory=1Gi"))
	refuses(t, flagvalue.Resources, "cpu", "cpu=-1", "memory=500m", "ram=1Gi")

	require.Equal(t, []corev1.Toleration{
		{Key: "pool", Operator: "Equal", Value: "db", Effect: "NoSchedule"},
		{Key: "example.com/gpu", Operator: "Exists"},
		{Operator: "Exists"},
	}, parse(t, flagvalue.Tolerations, "pool=db:noschedule,example.com/gpu", "*"))
	refuses(t, flagvalue.Tolerations, "a:Never", "=b", "a b")
}
