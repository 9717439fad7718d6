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

func guard(known names, next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		switch {
		case !known.allow(r.Host):
			http.Error(w, "this server does not know the host name in the request: add it to --http-names", http.StatusMisdirectedRequest)
		case embedded(r) || origins.Check(r) != nil:
			http.Error(w, "requests from other sites are refused", http.StatusForbidden)
		case r.ContentLength > maxBodyBytes:
			http.Error(w, fmt.Sprintf("the request has %d bytes; the limit is %d", r.ContentLength, maxBodyBytes), http.StatusRequestEntityTooLarge)
		default:
			http.MaxBytesHandler(next, maxBodyBytes).ServeHTTP(w, r)
		}
	})
}
