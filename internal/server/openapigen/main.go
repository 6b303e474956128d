// Command openapigen writes the server's OpenAPI description, from the types of package wire.
package main

import (
	"bytes"
	"encoding/json"
	"log"
	"maps"
	"net/http"
	"os"
	"path"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/invopop/jsonschema"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

type document struct {
	OpenAPI    string                          `json:"openapi"`
	Info       info                            `json:"info"`
	Security   []map[string][]string           `json:"security"`
	Paths      map[string]map[string]operation `json:"paths"`
	Components components                      `json:"components"`
}

type info struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description"`
}

type components struct {
	Schemas         jsonschema.Definitions `json:"schemas"`
	SecuritySchemes json.RawMessage        `json:"securitySchemes"`
}

type operation struct {
	ID          string                `json:"operationId"`
	Summary     string                `json:"summary"`
	Security    []map[string][]string `json:"security,omitzero"`
	Parameters  json.RawMessage       `json:"parameters"`
	RequestBody body                  `json:"requestBody"`
	Responses   map[string]body       `json:"responses"`
}

type body struct {
	Description string           `json:"description,omitempty"`
	Content     map[string]media `json:"content"`
}

type media struct {
	Schema *jsonschema.Schema `json:"schema,omitempty"`
}

const (
	about = "Each answer is a stream of events, one JSON object to a line. The last has a result or an error. " +
		"An event with `bytes` is followed by so many bytes of data. A client that accepts only " + wire.BytesType + " gets the data alone."
	schemes   = `{"token": {"type": "http", "scheme": "bearer"}, "session": {"type": "apiKey", "in": "header", "name": "` + wire.SessionHeader + `"}}`
	namespace = `[{"name": "namespace", "in": "path", "required": true, "description": "The tenant's, or for an administrator Cofferdam's own.", "schema": {"type": "string"}}]`
)

func main() {
	text, err := describe()
	if err == nil {
		err = os.WriteFile("internal/server/openapi.json", text, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func describe() ([]byte, error) {
	d := document{
		OpenAPI: "3.1.0", Info: info{"Cofferdam", "v1", about}, Security: []map[string][]string{{"token": {}}, {"session": {}}},
		Paths: map[string]map[string]operation{}, Components: components{jsonschema.Definitions{}, json.RawMessage(schemes)},
	}
	reflector := jsonschema.Reflector{Anonymous: true, AllowAdditionalProperties: true, RequiredFromJSONSchemaTags: true, Namer: nameOf, Mapper: ownForm}
	schemaOf := func(t reflect.Type) map[string]media {
		schema := reflector.ReflectFromType(t)
		maps.Copy(d.Components.Schemas, schema.Definitions)
		schema.Definitions, schema.Version = nil, ""
		if t.PkgPath() == reflect.TypeFor[wire.None]().PkgPath() && strings.HasPrefix(t.Name(), "Event[") {
			return map[string]media{wire.EventsType: {schema}}
		}
		return map[string]media{"application/json": {schema}}
	}
	failure := body{"One event with the error.", schemaOf(reflect.TypeFor[wire.Event[wire.None, wire.None]]())}
	for _, shape := range wire.Shapes {
		op := operation{
			ID: strings.ReplaceAll(shape.Name, "/", "-"), Summary: shape.Summary, Parameters: json.RawMessage(namespace), RequestBody: body{Content: schemaOf(shape.Request)},
			Responses: map[string]body{strconv.Itoa(http.StatusOK): {"A stream of these events.", schemaOf(shape.Event)}, "default": failure},
		}
		if shape.Name == wire.SignIn.Name {
			op.Security = []map[string][]string{}
		}
		d.Paths[shape.Path] = map[string]operation{"post": op}
	}
	text, err := json.MarshalIndent(d, "", " ")
	return append(bytes.ReplaceAll(text, []byte(`"#/$defs/`), []byte(`"#/components/schemas/`)), '\n'), err
}

var (
	importPaths = regexp.MustCompile(`[\w./-]+/`)
	punctuation = regexp.MustCompile(`[^\w.]+`)
)

// nameOf has the package too, since several have a Part or a Chunk.
func nameOf(t reflect.Type) string {
	if t.Name() == "" {
		return ""
	}
	name := strings.ReplaceAll(importPaths.ReplaceAllString(t.Name(), ""), "[][]", "lists.")
	return strings.Trim(punctuation.ReplaceAllString(path.Base(t.PkgPath())+"."+name, "-"), "-")
}

// ownForm is for the types that write their JSON themselves.
func ownForm(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[metav1.Time]():
		return &jsonschema.Schema{Type: "string", Format: "date-time"}
	case reflect.TypeFor[metav1.Duration](), reflect.TypeFor[resource.Quantity](), reflect.TypeFor[repository.ObjectID]():
		return &jsonschema.Schema{Type: "string"}
	case reflect.TypeFor[metav1.FieldsV1](), reflect.TypeFor[json.RawMessage]():
		return &jsonschema.Schema{Type: "object"}
	}
	return nil
}
