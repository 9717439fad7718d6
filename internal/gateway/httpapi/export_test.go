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

// The limits, which a test that runs alone may change before it starts a broker.
var (
	MaxWaiting, MaxUsers, MaxFeeds = &maxWaiting, &maxUsers, &maxFeeds
	MaxTakers, MaxHeld             = &maxTakers, &maxHeld
	MaxTickets, MaxUserTickets     = &maxTickets, &maxUserTickets
)
