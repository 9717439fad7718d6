package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// origins holds the other sites whose pages may use the API, as browsers name them.
type origins map[string]bool

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// CheckOrigin refuses what cannot be one of Config.Origins.
func CheckOrigin(origin string) error {
	_, err := parseOrigins([]string{origin})
	return err
}

func parseOrigins(given []string) (origins, error) {
	listed := origins{}
	for _, origin := range given {
		text := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(origin)), "/")
		u, err := url.Parse(text)
		if err != nil || defaultPorts[u.Scheme] == "" || text != u.Scheme+"://"+u.Host || u.Hostname() == "" || CheckName(u.Hostname()) != nil {
			return nil, fmt.Errorf("%q is not an origin such as https://shop.example.com: give it without a path or a wildcard", origin)
		}
		listed[strings.TrimSuffix(text, defaultPorts[u.Scheme])] = true
	}
	return listed, nil
}

// invite reports whether a listed site's page makes the request, and lets it read the answer. It
// does not allow the browser's own credentials, so the page must bring a login.
func (o origins) invite(w http.ResponseWriter, r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if o[origin] {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "Retry-After")
	}
	return o[origin]
}

func answerPreflight(w http.ResponseWriter) {
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
	w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Idempotency-Key, Last-Event-ID")
	w.Header().Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}

// foreign reports whether a request names an origin other than this server's. That is all
// that gives away a WebSocket of another site, which is a GET and has no Sec-Fetch-Site.
func foreign(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	u, err := url.Parse(origin)
	return origin != "" && r.Header.Get("Sec-Fetch-Site") != "same-origin" && (err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host))
}
