package convert

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// Manifest is one object of Velero's configuration.
type Manifest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec       json.RawMessage   `json:"spec"`
	Data       map[string]string `json:"data"`
	BinaryData map[string][]byte `json:"binaryData"`
	// Items are set in a List.
	Items []Manifest `json:"items"`
}

// String returns kind/name.
func (m Manifest) String() string { return strings.ToLower(m.Kind) + "/" + m.Name }

func (m Manifest) groupKind() string {
	return strings.ToLower(schema.FromAPIVersionAndKind(m.APIVersion, m.Kind).GroupKind().String())
}

// FromCluster reads the configuration in Velero's namespace. It reads no Secret.
func FromCluster(ctx context.Context, cluster *kube.Cluster, namespace string) (manifests []Manifest, err error) {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, badinput.Errorf("%s: %q cannot be the name of a namespace", option.VeleroNamespace, namespace)
	}
	isVeleros := false
	for _, r := range []kube.Resource{
		{Group: "velero.io", Plural: "backupstoragelocations", Kind: "BackupStorageLocation"},
		{Group: "velero.io", Plural: "schedules", Kind: "Schedule"},
		{Group: "velero.io", Plural: "volumesnapshotlocations", Kind: "VolumeSnapshotLocation"},
		{Group: "apps", Plural: "deployments", Kind: "Deployment"},
		{Group: "apps", Plural: "daemonsets", Kind: "DaemonSet"},
		{Plural: "configmaps", Kind: "ConfigMap"},
	} {
		objects, err := cluster.ListAll(ctx, r.Path("v1", namespace, ""))
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("list %s in namespace %s: %w", r, namespace, err)
		}
		for _, obj := range objects {
			m, err := kube.Decode[Manifest](obj)
			if err != nil {
				return nil, fmt.Errorf("read %s: %w", path.Join(r.String(), obj.Name), err)
			}
			m.APIVersion, m.Kind = r.APIVersion("v1"), r.Kind
			manifests, isVeleros = append(manifests, *m), isVeleros || r.Group == "velero.io"
		}
	}
	if !isVeleros {
		return nil, badinput.Errorf("namespace %q has no storage location or Schedule of Velero's: name Velero's with %s, or give files with -f", namespace, option.VeleroNamespace)
	}
	return manifests, nil
}

// FromFile reads manifests, as kubectl prints or takes them. A bare document, such
// as a resource policy, becomes a ConfigMap named after the file.
func FromFile(name, text string) (manifests []Manifest, err error) {
	docs, err := userfile.Manifests(text)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", name, err)
	}
	for i, doc := range docs {
		var m Manifest
		if err := json.Unmarshal(doc, &m); err != nil {
			return nil, badinput.Errorf("%q: document %d: %s", name, i+1, explainJSON(err))
		}
		if m.Kind == "" && m.APIVersion == "" && len(docs) == 1 {
			m = bareDocument(name, text)
		}
		if manifests, err = appendManifest(manifests, m); err != nil {
			return nil, badinput.Errorf("%q: document %d: %w", name, i+1, err)
		}
	}
	return manifests, nil
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

func bareDocument(file, text string) Manifest {
	stem := strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))
	m := Manifest{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, Data: map[string]string{documentKey: text}}
	m.Name = strings.Trim(notInNames.ReplaceAllString(strings.ToLower(stem), "-"), "-")
	return m
}

func appendManifest(manifests []Manifest, m Manifest) (_ []Manifest, err error) {
	m.APIVersion, m.Kind, m.Name = strings.TrimSpace(m.APIVersion), strings.TrimSpace(m.Kind), strings.TrimSpace(m.Name)
	switch {
	case m.Kind == "" || m.APIVersion == "":
		return nil, badinput.Errorf("it needs an apiVersion and a kind")
	case !strings.HasSuffix(strings.ToLower(m.Kind), "list"):
		if !kube.ValidName(m.Name) {
			return nil, badinput.Errorf("the %s needs a name", m.Kind)
		}
		return append(manifests, m), nil
	}
	for _, item := range m.Items {
		if item.Kind == "" { // As in the API server's own lists.
			item.APIVersion, item.Kind = m.APIVersion, m.Kind[:len(m.Kind)-len("List")]
		}
		if manifests, err = appendManifest(manifests, item); err != nil {
			return nil, err
		}
	}
	return manifests, nil
}
