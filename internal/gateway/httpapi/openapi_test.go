package httpapi_test

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/raftwood/raftwood/internal/gateway/httpapi"
)

var spec = sync.OnceValue(func() (root fields) {
	if err := yaml.Unmarshal(httpapi.OpenAPI, &root); err != nil {
		panic(err)
	}
	return root
})

// at follows keys and references through the file. It returns nil for what is missing.
func at(node any, keys ...string) fields {
	here, _ := node.(fields)
	if ref, ok := here["$ref"].(string); ok {
		here = at(spec(), strings.Split(ref, "/")[1:]...)
	}
	if len(keys) == 0 {
		return here
	}
	return at(here[keys[0]], keys[1:]...)
}

func list(node any) []any {
	items, _ := node.([]any)
	return items
}

func TestOpenAPIListsTheRoutes(t *testing.T) {
	described := map[string][]string{}
	for path := range at(spec(), "paths") {
		for method, operation := range at(spec(), "paths", path) {
			var query []string
			for _, p := range list(at(operation)["parameters"]) {
				if name := at(p)["name"].(string); at(p)["in"] == "query" {
					query = append(query, name)
				}
			}
			described[strings.ToUpper(method)+" "+path] = slices.Sorted(slices.Values(query))
		}
	}
	if served := httpapi.Routes(); !reflect.DeepEqual(described, served) {
		t.Errorf("the file has\n%v\nand the routes are\n%v", described, served)
	}
	var codes []string
	for _, code := range list(at(spec(), "components", "schemas", "Code")["enum"]) {
		codes = append(codes, code.(string))
	}
	if slices.Sort(codes); !slices.Equal(codes, httpapi.Codes()) {
		t.Errorf("the file has the codes %v, and the API %v", codes, httpapi.Codes())
	}
}

// checkAgainstSpec is called for every answer in this package's tests.
func checkAgainstSpec(t *testing.T, req *http.Request, status int, body any) {
	t.Helper()
	parts := strings.Split(req.URL.Path, "/")
	if len(parts) > 3 {
		parts[3] = "{" + strings.TrimSuffix(parts[2], "s") + "}"
	}
	responses := at(spec(), "paths", strings.Join(parts, "/"), strings.ToLower(req.Method), "responses")
	response := at(responses, strconv.Itoa(status))
	if response == nil {
		response = at(spec(), "components", "responses", "Error")
	}
	if err := conforms(body, at(response, "content", "application/json", "schema")); err != nil {
		t.Errorf("%s %s: the answer with status %d does not follow openapi.yaml: %v", req.Method, req.URL.Path, status, err)
	}
}

// conforms is stricter than JSON Schema, in that every field must be described.
func conforms(value any, schema fields) error {
	if choices := list(schema["oneOf"]); choices != nil {
		if slices.ContainsFunc(choices, func(c any) bool { return conforms(value, at(c)) == nil }) {
			return nil
		}
		return fmt.Errorf("%v is none of its forms", value)
	}
	kind := map[string]string{"<nil>": "null", "string": "string", "bool": "boolean", "float64": "integer"}[fmt.Sprintf("%T", value)]
	switch value := value.(type) {
	case []any:
		kind = "array"
		for _, item := range value {
			if err := conforms(item, at(schema, "items")); err != nil {
				return err
			}
		}
	case fields:
		kind = "object"
		for _, name := range list(schema["required"]) {
			if _, ok := value[name.(string)]; !ok {
				return fmt.Errorf("%s is missing", name)
			}
		}
		for name, field := range value {
			if err := conforms(field, at(schema, "properties", name)); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	if allowed := list(schema["enum"]); kind != schema["type"] || allowed != nil && !slices.Contains(allowed, value) {
		return fmt.Errorf("%.100v does not fit %v", value, schema)
	}
	return nil
}
