package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"text/template"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/deploy"
	"cofferdam.dev/cofferdam/internal/localvolume"
)

// The folders of the chart's templates. Their files are applied in the order of their names.
const (
	operatorTemplates     = "chart/templates/operator"
	localStorageTemplates = "chart/templates/local-storage"
)

// chartValues go over those of values.yaml.
type chartValues struct {
	Settings

	Location     *v1alpha1.BackupStorageLocationSpec `json:"location,omitempty"`
	Key          string                              `json:"key,omitempty"`
	Credentials  string                              `json:"credentials,omitempty"`
	LocalStorage localStorageValues                  `json:"localStorage,omitzero"`

	// revision stands for that of a Helm release.
	revision int
}

type localStorageValues struct {
	Enabled          bool   `json:"enabled"`
	DriverName       string `json:"driverName"`
	Directory        string `json:"directory,omitempty"`
	SnapshotterImage string `json:"snapshotterImage,omitempty"`
}

// chartScope is the part of what Helm gives a template that the chart uses.
type chartScope struct {
	Values  dict
	Release struct {
		Namespace string
		Revision  int
	}
	Capabilities struct{ APIVersions apiVersions }
}

type apiVersions []string

// Has reports whether the cluster serves a group's version.
func (v apiVersions) Has(version string) bool { return slices.Contains(v, version) }

// render returns the objects of one folder of templates.
func render(folder, namespace string, values chartValues, snapshots localvolume.SnapshotAPI) (manifests []manifest, err error) {
	var scope chartScope
	if scope.Values, err = values.overDefaults(); err != nil {
		return nil, err
	}
	scope.Release.Namespace, scope.Release.Revision = namespace, values.revision
	scope.Capabilities.APIVersions = apiVersions{v1alpha1.APIVersion, snapshots.Groups.String(), snapshots.Metadata.String()}
	if snapshots.Snapshots {
		scope.Capabilities.APIVersions = append(scope.Capabilities.APIVersions, localvolume.Snapshots.GroupVersion().String())
	}
	files, err := fs.Glob(deploy.Chart, folder+"/*.yaml")
	if err != nil {
		return nil, err
	}
	templates := template.New("chart")
	if _, err := templates.Funcs(chartFuncs(templates)).ParseFS(deploy.Chart, append(files, "chart/templates/*/*.tpl")...); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	for _, file := range files {
		text.WriteString("\n---\n")
		if err := templates.ExecuteTemplate(&text, path.Base(file), scope); err != nil {
			if refused, ok := errors.AsType[refusal](err); ok {
				return nil, refused
			}
			return nil, err
		}
	}
	return decodeManifests(text.String())
}

func (v chartValues) overDefaults() (dict, error) {
	defaults, err := deploy.Chart.ReadFile("chart/values.yaml")
	if err != nil {
		return nil, err
	}
	if defaults, err = yaml.YAMLToJSON(defaults); err != nil {
		return nil, err
	}
	given, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	merged, err := jsonpatch.MergePatch(defaults, given)
	if err != nil {
		return nil, err
	}
	return parseDict(string(merged))
}

func decodeManifests(text string) (manifests []manifest, err error) {
	decoder := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(text))
	for {
		var object *unstructured.Unstructured
		switch err := decoder.Decode(&object); {
		case errors.Is(err, io.EOF):
			return manifests, nil
		case err != nil:
			return nil, fmt.Errorf("read the installation's objects: %w", err)
		case object != nil:
			manifests = append(manifests, manifest{object})
		}
	}
}
