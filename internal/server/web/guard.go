package web

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
)

var hostName = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// names holds the host names that are this server's. A page from elsewhere can
// point its own name at the server and so pass for the same origin, but its
// requests then carry that name. It cannot do so with an IP address.
type names map[string]bool

// CheckName refuses what cannot be one of Config.Names.
func CheckName(name string) error {
	if host := canonical(name); host != "" && !isAddress(host) && !hostName.MatchString(host) {
		return fmt.Errorf("%q is not a host name: give it without a scheme, a port or a wildcard", name)
	}
	return nil
}

func parseNames(given []string) (names, error) {
	known := names{"localhost": true}
	for _, name := range given {
		if err := CheckName(name); err != nil {
			return nil, err
		}
		known[canonical(name)] = true
	}
	return known, nil
}

func canonical(host string) string {
	return strings.TrimSuffix(strings.ToLower(strings.TrimSpace(host)), ".")
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil
}

// allow passes a request with no host too: load balancers send those, and browsers never.
func (n names) allow(host string) bool {
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	return host == "" || isAddress(host) || n[canonical(host)]
}

// embedded reports whether another site's page makes the request, other than by
// a link that the user follows. CrossOriginProtection passes every GET.
func embedded(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}

func guard(known names, listed origins, next http.Handler) http.Handler {
	protection := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		invited := forAPI(r) && listed.invite(w, r)
		switch {
		case !known.allow(r.Host):
			refuse(w, r, http.StatusMisdirectedRequest, "this server does not know the host name in the request: add it to --http-names")
		case invited && r.Method == http.MethodOptions:
			answerPreflight(w)
		case !invited && forAPI(r) && (embedded(r) || foreign(r) || protection.Check(r) != nil):
			refuse(w, r, http.StatusForbidden, "requests from other sites are refused, unless their origin is in --http-origins")
		case !invited && (embedded(r) || protection.Check(r) != nil):
			refuse(w, r, http.StatusForbidden, "requests from other sites are refused")
		case r.ContentLength > maxBodyBytes:
			refuse(w, r, http.StatusRequestEntityTooLarge, fmt.Sprintf("the request has %d bytes; the limit is %d", r.ContentLength, maxBodyBytes))
		default:
			http.MaxBytesHandler(next, maxBodyBytes).ServeHTTP(w, r)
		}
	})
}
