package policy_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

type (
	selection = v1alpha1.Selection
	scoped    = v1alpha1.ScopedResources
)

func resource(name, kind string, namespaced bool, short string, categories ...string) kube.Resource {
	plural, group, _ := strings.Cut(name, ".")
	return kube.Resource{
		Group: group, Plural: plural, Singular: strings.ToLower(kind), Kind: kind, Namespaced: namespaced,
		ShortNames: strings.Fields(short), Categories: categories, Versions: []string{"v1", "v1beta1"},
	}
}

var (
	pods        = resource("pods", "Pod", true, "po", "all")
	secrets     = resource("secrets", "Secret", true, "")
	claims      = resource("persistentvolumeclaims", "PersistentVolumeClaim", true, "pvc")
	volumes     = resource("persistentvolumes", "PersistentVolume", false, "pv")
	deployments = resource("deployments.apps", "Deployment", true, "deploy", "all")
	classes     = resource("storageclasses.storage.k8s.io", "StorageClass", false, "sc")
	widgets     = resource("widgets.a.example.com", "Widget", true, "secret")
	rivals      = resource("widgets.example.com", "Widget", true, "")

	known = policy.Known{
		Namespaces:        []string{"shop", "shop-prod", "shop-eu-prod", "billing"},
		Resources:         []kube.Resource{pods, secrets, claims, volumes, deployments, classes, widgets, rivals},
		UnavailableGroups: []string{"metrics.k8s.io"},
	}
)

func words(list string) []string { return strings.Split(list, ",") }

func newFilter(t *testing.T, s selection, sc scoped, document string) *policy.Filter {
	t.Helper()
	doc, err := policy.ParseDocument(document)
	require.NoError(t, err)
	f, err := policy.NewFilter(s, sc, doc, known)
	require.NoError(t, err)
	return f
}

func labelled(labels map[string]string) func() map[string]string {
	return func() map[string]string { return labels }
}

func TestResourceNames(t *testing.T) {
	for list, want := range map[string][]kube.Resource{
		"deployments,deployment, Deployment ,DEPLOY,deploy.apps,deployments.v1.apps,": {deployments},
		"pods.,pods.v1.,Pod":       {pods},
		"sc.storage,sc.v1.storage": {classes},
		"secret":                   {secrets},
		"widgets":                  {widgets},
		"Widget.example.com":       {rivals},
		"all":                      {pods, deployments},
		"*.example.com":            {widgets, rivals},
		"example.com":              {rivals},
		"persistent*":              {claims, volumes},
		"*":                        known.Resources,
	} {
		for _, word := range slices.DeleteFunc(words(list), func(w string) bool { return w == "" }) {
			set, err := policy.NewResourceSet("--flag", []string{word, ""}, known.Resources)
			require.NoError(t, err, word)
			require.Equal(t, want, slices.DeleteFunc(slices.Clone(known.Resources), func(r kube.Resource) bool { return !set.Has(r) }), word)
		}
	}
	_, err := policy.NewResourceSet("--flag", words("secrts"), known.Resources)
	require.EqualError(t, err, `--flag: no resource matches "secrts" (did you mean "secrets"?)`)

	set, warnings, err := policy.NewExcludedResourceSet("--flag", words("po,secrts"), known.Resources)
	require.NoError(t, err)
	require.True(t, set.Has(pods))
	require.Len(t, warnings, 1)
}

// choices spells a filter's choices for pods, secrets, claims, volumes and classes by their initials.
func choices(f *policy.Filter) string {
	var initials string
	for _, r := range []kube.Resource{pods, secrets, claims, volumes, classes} {
		initials += f.Resource(r).String()[:1]
	}
	return initials
}

func TestChoices(t *testing.T) {
	shop := words("shop")
	const lists = "version: v1\nincludeExcludePolicy: "
	for name, c := range map[string]struct {
		selection       selection
		scoped          scoped
		document        string
		want, warnsWith string
	}{
		"everything":              {want: "SSSSS"},
		"every namespace by glob": {selection: selection{IncludedNamespaces: words("*")}, want: "SSSSS"},
		"one namespace":           {selection: selection{IncludedNamespaces: shop}, want: "SSSWW"},
		"all but one namespace":   {selection: selection{ExcludedNamespaces: shop}, want: "SSSWW"},
		"cluster resources on":    {selection: selection{IncludedNamespaces: shop, IncludeClusterResources: new(true)}, want: "SSSSS"},
		"cluster resources off":   {selection: selection{IncludedResources: words("po"), IncludeClusterResources: new(false)}, want: "SEWEE"},
		"included":                {selection: selection{IncludedResources: words("po,sc")}, want: "SEWWS"},
		"excluded":                {selection: selection{ExcludedResources: words("pvc,pv")}, want: "SSEES"},
		"exclusion wins":          {selection: selection{IncludedResources: words("all"), ExcludedResources: words("po")}, want: "EEWWW"},
		"cluster kind in a namespace": {
			selection: selection{IncludedNamespaces: shop, IncludedResources: words("sc")},
			want:      "EEWWW", warnsWith: "--include-cluster-resources=true",
		},
		"excluded typo":           {selection: selection{ExcludedResources: words("secrts")}, want: "SSSSS", warnsWith: `"secrts" (did you mean "secrets"?)`},
		"excluded namespace typo": {selection: selection{ExcludedNamespaces: words("shoop")}, want: "SSSWW", warnsWith: `"shoop" (did you mean "shop"?)`},
		"scoped namespaced":       {scoped: scoped{IncludedNamespaceScopedResources: words("po")}, want: "SEWWW"},
		"scoped star":             {scoped: scoped{IncludedNamespaceScopedResources: words("*")}, want: "SSSSS"},
		"scoped cluster":          {selection: selection{IncludedNamespaces: shop}, scoped: scoped{IncludedClusterScopedResources: words("sc")}, want: "SSSWS"},
		"no cluster scope":        {scoped: scoped{ExcludedClusterScopedResources: words("*")}, want: "SSSEE"},
		"only cluster scope":      {scoped: scoped{ExcludedNamespaceScopedResources: words("*"), IncludedClusterScopedResources: words("*")}, want: "EEESS"},
		"scoped exclusion alone":  {scoped: scoped{ExcludedClusterScopedResources: words("pv")}, want: "SSSEW", warnsWith: "--include-cluster-scoped-resources '*'"},
		"document lists":          {document: lists + "{excludedNamespaceScopedResources: [secrets], includedClusterScopedResources: [sc]}", want: "SESWS"},
		"flags outrank the document": {
			scoped:   scoped{IncludedNamespaceScopedResources: words("secrets"), ExcludedClusterScopedResources: words("sc")},
			document: lists + "{excludedNamespaceScopedResources: [secrets], includedNamespaceScopedResources: [po], includedClusterScopedResources: [sc, pv]}",
			want:     "SSWSE",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFilter(t, c.selection, c.scoped, c.document)
			require.Equal(t, c.want, choices(f))
			if c.warnsWith == "" {
				require.Empty(t, f.Warnings())
				return
			}
			require.Len(t, f.Warnings(), 1)
			require.Contains(t, f.Warnings()[0], c.warnsWith)
		})
	}
}

func TestNamespaces(t *testing.T) {
	f := newFilter(t, selection{IncludedNamespaces: words(" Billing,shop-*-prod,sho[!x]"), ExcludedNamespaces: words("bill?ng")}, scoped{}, "")
	require.Equal(t, words("shop,shop-eu-prod"), slices.DeleteFunc(slices.Clone(known.Namespaces), func(n string) bool { return !f.Namespace(n) }))
	require.False(t, f.AllNamespaces())
	require.True(t, f.Object(pods, "shop", "web", nil))
	require.False(t, f.Object(pods, "billing", "web", nil))
}

func TestNamed(t *testing.T) {
	f := newFilter(t, selection{IncludedResources: words("po,all,secr*")}, scoped{}, "")
	require.True(t, f.Named(pods))
	require.False(t, f.Named(deployments))
	require.False(t, f.Named(secrets))
	require.False(t, newFilter(t, selection{}, scoped{}, "").Named(pods))
}

func TestSelectors(t *testing.T) {
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	tiered := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "tier", Operator: "Exists"}}}
	one := newFilter(t, selection{LabelSelector: web}, scoped{}, "")
	either := newFilter(t, selection{OrLabelSelectors: []*metav1.LabelSelector{web, tiered}}, scoped{}, "")

	require.True(t, one.Object(pods, "shop", "a", labelled(web.MatchLabels)))
	require.False(t, one.Object(classes, "", "a", labelled(map[string]string{"tier": ""})))
	require.True(t, either.Object(classes, "", "a", labelled(map[string]string{"tier": ""})))
	require.False(t, either.Object(pods, "shop", "a", labelled(nil)))
}

func TestBadSelections(t *testing.T) {
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	for want, c := range map[string]struct {
		selection selection
		scoped    scoped
	}{
		`--include-resources: no resource matches "deploymnts" (did you mean "deployments"?)`: {selection: selection{IncludedResources: words("po,deploymnts")}},
		`--include-namespaces: no namespace matches "shoop" (did you mean "shop"?)`:           {selection: selection{IncludedNamespaces: words("shoop")}},
		`(did you mean "deployments.apps"?)`:                                                  {selection: selection{IncludedResources: words("deployments.v9.extensions")}},
		`API groups are unavailable: metrics.k8s.io`:                                          {selection: selection{IncludedResources: words("podmetrics")}},
		`no namespace matches "dev-*"`:                                                        {selection: selection{IncludedNamespaces: words("dev-*")}},
		`"secrets pods" is neither a name nor a glob`:                                         {selection: selection{ExcludedResources: words("secrets pods")}},
		`"a.b" cannot be the name of a namespace`:                                             {selection: selection{IncludedNamespaces: words("a.b")}},
		`has only an empty name`:                                                              {selection: selection{IncludedNamespaces: words(" ")}},
		`"sh[op" is not a valid glob`:                                                         {selection: selection{ExcludedNamespaces: words("sh[op")}},
		`--exclude-resources cannot be "*"`:                                                   {selection: selection{ExcludedResources: words("*")}},
		`"shop" is in both`:                                                                   {selection: selection{IncludedNamespaces: words("shop"), ExcludedNamespaces: words("Shop")}},
		`cannot be mixed with or-selectors`:                                                   {selection: selection{LabelSelector: web, OrLabelSelectors: []*metav1.LabelSelector{web}}},
		`label selector: `:                                                                    {selection: selection{LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"a b": "c"}}}},
		`cannot be mixed with --include-resources`:                                            {selection{IncludeClusterResources: new(true)}, scoped{IncludedClusterScopedResources: words("pv")}},
		`"pv" is cluster-scoped`:                                                              {scoped: scoped{IncludedNamespaceScopedResources: words("pv")}},
		`"po" is namespaced`:                                                                  {scoped: scoped{IncludedClusterScopedResources: words("po")}},
		`can select nothing`:                                                                  {scoped: scoped{IncludedClusterScopedResources: words("pv"), ExcludedClusterScopedResources: words("*")}},
	} {
		_, err := policy.NewFilter(c.selection, c.scoped, nil, known)
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err), want)
	}
}

func TestUnavailableGroups(t *testing.T) {
	const group = "metrics.k8s.io"
	require.True(t, newFilter(t, selection{}, scoped{}, "").WantsGroup(group))

	for _, word := range words("*.metrics.k8s.io,pods.metrics.k8s.io,pods.v1beta1.metrics.k8s.io,metrics.k8s.io,*.k8s.io") {
		f := newFilter(t, selection{ExcludedResources: []string{word}}, scoped{}, "")
		require.False(t, f.WantsGroup(group), word)
		require.False(t, f.WantsGroup(group+"/v1beta1"), word)
		require.True(t, f.WantsGroup("other.example.org"), word)
		require.Equal(t, policy.Selected, f.Resource(pods), word)
		require.Empty(t, f.Warnings(), word)

		everyClusterKind := scoped{IncludedClusterScopedResources: words("*"), ExcludedNamespaceScopedResources: []string{word}}
		require.False(t, newFilter(t, selection{}, everyClusterKind, "").WantsGroup(group), word)
	}
	for _, word := range words("pods,pod*,pods.custom.metrics.k8s.io,*.custom.metrics.k8s.io") {
		require.True(t, newFilter(t, selection{ExcludedResources: []string{word}}, scoped{}, "").WantsGroup(group), word)
	}
	for word, want := range map[string]bool{
		"pods": false, "*.example.com": false, "apps": false, "*claims": false,
		"*": true, "all": true, "pod*": true, "*.k8s.io": true, "pods.metrics.k8s.io": true,
	} {
		require.Equal(t, want, newFilter(t, selection{IncludedResources: []string{word}}, scoped{}, "").WantsGroup(group), word)
	}
}

func TestExclusionRemovesExactlyWhatItNames(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	vocabulary := words("po,secrets,pvc,pv,Deployment,sc,all,*.example.com,widgets,persistent*,apps")
	for range 300 {
		random.Shuffle(len(vocabulary), func(i, j int) { vocabulary[i], vocabulary[j] = vocabulary[j], vocabulary[i] })
		s := selection{
			IncludedResources:       vocabulary[:random.IntN(5)],
			IncludedNamespaces:      known.Namespaces[:random.IntN(2)],
			IncludeClusterResources: []*bool{nil, new(true), new(false)}[random.IntN(3)],
		}
		before := newFilter(t, s, scoped{}, "")
		s.ExcludedResources = vocabulary[5 : 6+random.IntN(3)]
		after := newFilter(t, s, scoped{}, "")
		excluded, err := policy.NewResourceSet("", s.ExcludedResources, known.Resources)
		require.NoError(t, err)

		for _, r := range known.Resources {
			want := before.Resource(r)
			if excluded.Has(r) {
				want = policy.Excluded
			}
			require.Equal(t, want, after.Resource(r), "%s in %+v", r, s)
		}
	}
}

func TestOrder(t *testing.T) {
	order, err := policy.NewOrder(map[string]string{"Pod": "shop/b, shop/a,", "pv": "one"}, known.Resources)
	require.NoError(t, err)
	require.True(t, order.Has(volumes))
	require.False(t, order.Has(secrets))
	rank, ok := order.Rank(pods, "shop", "a")
	require.True(t, ok)
	require.Equal(t, 1, rank)
	_, ok = order.Rank(pods, "billing", "a")
	require.False(t, ok)

	for want, ordered := range map[string]map[string]string{
		`(did you mean "pods"?)`: {"podz": "shop/a"},
		"must be namespace/name": {"pods": "a"},
		"must be a bare name":    {"pv": "shop/a"},
		"is given twice":         {"pods": "shop/a", "po": "shop/b"},
		`lists "shop/a" twice`:   {"pods": "shop/a,shop/a"},
		"lists no objects":       {"pods": " "},
	} {
		_, err := policy.NewOrder(ordered, known.Resources)
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err))
	}
}
