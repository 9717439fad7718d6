// Package console is the web console. Its back end is a Kafka client that logs
// in as the browser's user and vouches for its address, so it has no rights of
// its own: the brokers judge all that it does.
//
// The routes under /api serve the embedded pages only, and may change in any
// release.
package console

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// Config says how the console reaches its cluster.
type Config struct {
	Brokers []string
	TLS     *tls.Config // nil for plain connections; its certificate must carry no rights
	Login   bool        // the cluster authenticates its clients

	// Vouch returns what to put before a client id so that the brokers judge a user by
	// a browser's IP address, or why they might not.
	Vouch func(user, address string) (string, error)

	// Samples returns the counters of the brokers. It checks no rights.
	Samples func(context.Context) []clustermsg.Sample

	Logger *slog.Logger
}

// Console is an http.Handler. It leaves the refusal of cross-site requests and
// of foreign Host headers to its server, and so changes nothing on GET.
type Console struct {
	cfg      Config
	mux      *http.ServeMux
	sessions *sessions
	logins   logins
	nobody   *session // does the work when there are no logins

	fetches, downloads *semaphore.Weighted
}

// New dials nothing until a request comes.
func New(cfg Config) *Console {
	c := &Console{cfg: cfg, mux: http.NewServeMux(), sessions: newSessions()}
	c.fetches, c.downloads = semaphore.NewWeighted(maxFetches), semaphore.NewWeighted(maxDownloads)
	c.nobody = c.newSession("", "", "")
	serveAssets(c.mux)
	c.mux.HandleFunc("GET /api/session", c.showSession)
	if cfg.Login {
		c.mux.HandleFunc("POST /api/login", c.login)
		c.mux.HandleFunc("POST /api/logout", c.logout)
	}
	for pattern, answer := range map[string]route{
		"GET /api/cluster":      showCluster,
		"GET /api/traffic":      c.showTraffic,
		"GET /api/transactions": listTransactions,
		"GET /api/users":        listUsers,
		"GET /api/quotas":       listQuotas,

		"GET /api/topics":            listTopics,
		"POST /api/topics":           createTopic,
		"GET /api/topic":             showTopic,
		"POST /api/topic/setting":    editTopic,
		"POST /api/topic/partitions": growTopic,
		"POST /api/topic/delete":     deleteTopic,

		"POST /api/records": c.listRecords, // a cursor can outgrow a URL
		"GET /api/record":   c.showRecord,
		"GET /api/download": c.downloadRecord,
		"POST /api/send":    sendRecord,

		"GET /api/groups":      listGroups,
		"GET /api/group":       showGroup,
		"POST /api/group/plan": planSeek,
		"POST /api/group/seek": seek,

		"GET /api/queues":         listQueues,
		"GET /api/queue":          showQueue,
		"GET /api/queue/settings": listQueueSettings,
		"POST /api/queue/setting": editQueue,
		"GET /api/queue/bindings": listBindings,
		"GET /api/queue/letters":  listLetters,

		"GET /api/delays":    listDelays,
		"GET /api/held":      showHeld,
		"GET /api/pending":   listPending,
		"POST /api/cancel":   cancelPending,
		"GET /api/schedules": listSchedules,
	} {
		c.mux.HandleFunc(pattern, c.asUser(pinned(answer), callTimeout))
	}
	c.mux.HandleFunc("POST /api/queue/redrive", c.asUser(redrive, redriveTimeout))
	return c
}

// policy allows the console's own files and nothing inline. With Trusted Types
// and no policy for them, a browser refuses to parse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	w.Header().Set("Referrer-Policy", "no-referrer")
	c.mux.ServeHTTP(w, r)
}

// Close ends every session.
func (c *Console) Close() {
	c.sessions.close()
	c.nobody.Close()
}
