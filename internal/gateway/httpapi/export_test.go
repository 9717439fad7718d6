package httpapi

import (
	"maps"
	"slices"
	"strings"
)

// Routes returns the parameters of each route's query, sorted.
func Routes() map[string][]string {
	all := map[string][]string{}
	for _, r := range routes {
		all[r.pattern] = slices.Sorted(strings.FieldsSeq(r.params))
	}
	return all
}

// Codes returns those that errors may have, sorted.
func Codes() []string { return slices.Sorted(maps.Values(codes)) }

// OpenAPI is the file that is served.
var OpenAPI = openAPI

// MaxWaiting holds for the APIs that are made after a change.
var MaxWaiting = &maxWaiting
