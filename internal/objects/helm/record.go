// Package helm reads and edits the Secrets and ConfigMaps in which Helm 3 and 4 record each
// revision of a release. Helm's commands act on what these records name.
package helm

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/kube"
)

// Helm puts these annotations on each object of a release, and refuses to adopt an object that names another release.
const (
	NameAnnotation      = "meta.helm.sh/release-name"
	NamespaceAnnotation = "meta.helm.sh/release-namespace"
)

const (
	namePrefix = "sh.helm.release.v1."
	// maxRecordSize limits a decompressed record. It is far above what a real chart in a 1 MiB Secret expands to.
	maxRecordSize = 128 << 20
)

// Status is the state of one revision.
type Status string

// A valid history has at most one Deployed revision.
const (
	Deployed   Status = "deployed"
	Superseded Status = "superseded"
	Failed     Status = "failed"
)

// InProgress reports whether a Helm command was at work on the revision. Helm refuses to change such a release.
func (s Status) InProgress() bool {
	return strings.HasPrefix(string(s), "pending-") || s == "uninstalling"
}

// Revision is what a record's labels say.
type Revision struct {
	Release string
	Number  int
	Status  Status
}

// RevisionOf reads the labels of a Helm release record. It returns false for any other object.
func RevisionOf(resource schema.GroupResource, obj kube.Object) (Revision, bool) {
	if resource != kube.Secrets && resource != kube.ConfigMaps || !strings.HasPrefix(obj.Name, namePrefix) || obj.Label("owner") != "helm" {
		return Revision{}, false
	}
	number, err := strconv.Atoi(obj.Label("version"))
	return Revision{strings.Clone(obj.Label("name")), number, Status(strings.Clone(obj.Label("status")))}, err == nil
}

// Selector finds the records of a release by label.
func Selector(release string) string { return "owner=helm,name=" + release }

// Record is a decoded record. It stays JSON, so that it keeps the fields of every version of Helm.
type Record struct {
	obj          *unstructured.Unstructured
	layers       int
	stored, json string
}

// Open decodes the record in obj. Save writes the changes back to obj.
func Open(resource schema.GroupResource, obj *unstructured.Unstructured) (*Record, error) {
	r := &Record{obj: obj, layers: 1}
	if resource == kube.Secrets {
		r.layers = 2 // the API encodes Helm's base64 once more
	}
	text, _, _ := unstructured.NestedString(obj.Object, "data", "release")
	var reader io.Reader = strings.NewReader(text)
	for range r.layers {
		reader = base64.NewDecoder(base64.StdEncoding, reader)
	}
	reader, err := gzip.NewReader(reader)
	var data []byte
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(reader, maxRecordSize+1))
	}
	// gjson's own check has no limit on nesting, and would overflow the stack.
	if err == nil && (len(data) > maxRecordSize || !json.Valid(data) || !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{"))) {
		err = fmt.Errorf("it is not a JSON object of at most %d MiB and 10000 levels", maxRecordSize>>20)
	}
	if err != nil {
		return nil, fmt.Errorf("read its Helm release: %w", err)
	}
	r.stored = string(data)
	r.json = r.stored
	return r, nil
}

// Save writes the changes back to the record's object. An unchanged record keeps its exact bytes.
func (r *Record) Save() error {
	if r.json == r.stored {
		return nil
	}
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // as Helm does, or it may not fit
	_, err := io.WriteString(writer, r.json)
	if err = errors.Join(err, writer.Close()); err != nil {
		return fmt.Errorf("write its Helm release: %w", err)
	}
	data := packed.Bytes()
	for range r.layers {
		data = base64.StdEncoding.AppendEncode(nil, data)
	}
	return unstructured.SetNestedField(r.obj.Object, string(data), "data", "release")
}

// DeployedAt returns when the revision was deployed, which tells apart two revisions with the same number.
func (r *Record) DeployedAt() string { return r.get("info.last_deployed") }

// SetNamespace moves the release.
func (r *Record) SetNamespace(namespace string) { r.set("namespace", namespace) }

// SetStatus changes what `helm history` shows.
func (r *Record) SetStatus(status Status) {
	r.set("info.status", string(status))
	r.label("status", string(status))
}

// Describe sets the revision's description in `helm history`.
func (r *Record) Describe(text string) { r.set("info.description", text) }

// Renumber makes this another revision of the release, which renames its object.
func (r *Record) Renumber(number int) {
	r.json, _ = sjson.Set(r.json, "version", number)
	r.label("version", strconv.Itoa(number))
	r.obj.SetName(fmt.Sprintf("%s%s.v%d", namePrefix, r.get("name"), number))
}

func (r *Record) get(path string) string { return gjson.Get(r.json, path).Str }

func (r *Record) set(path, value string) {
	if r.get(path) != value {
		r.json, _ = sjson.Set(r.json, path, value) // only a malformed path fails
	}
}

func (r *Record) label(key, value string) {
	_ = unstructured.SetNestedField(r.obj.Object, value, "metadata", "labels", key) // a record has labels
}
