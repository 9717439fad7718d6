// Package httpapi serves the stable API under /v1: sending, reading, following, and the
// jobs of queues. openapi.yaml describes it.
//
// Like the console, it is a Kafka client that logs in as its caller, and has no rights of
// its own. It also asks the broker's gate and ledger itself, since the followers of a topic
// share one read. It leaves the refusal of other sites' pages to its server.
package httpapi

import (
	"context"
	"crypto/tls"
	_ "embed"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const (
	clientID = "raftwood-http"

	// callTimeout bounds a request's dealings with the cluster, and maxWait a long poll.
	callTimeout = 15 * time.Second
	maxWait     = 30 * time.Second

	// bufferBytes is for the bodies of requests, and again for pages over smallPage.
	bufferBytes = 64 << 20
)

// Only tests change these.
var (
	maxWaiting = 4000 // streams and long polls
	maxUsers   = 5000
	maxFeeds   = 256
	maxTakers  = 256
	maxHeld    = 10_000 // jobs that one taker has handed out

	maxTickets, maxUserTickets = 20_000, 5000
)

//go:embed openapi.yaml
var openAPI []byte

// Config ties the API to its broker. Only TLS is optional.
type Config struct {
	ID       int32
	Addr     string      // of the broker's client port
	TLS      *tls.Config // for that; its certificate must carry no rights
	Insecure bool        // as in access.Origin
	Gate     *access.Gate
	Quotas   *quota.Ledger
	Level    func() formats.Level
	// Call has another broker's API Answer a request.
	Call func(ctx context.Context, broker int32, request []byte) ([]byte, error)
}

// API is an http.Handler.
type API struct {
	cfg   Config
	mux   *http.ServeMux
	open  context.Context
	close context.CancelFunc

	accounts *pool[accountKey, *account]
	feeds    *pool[client.TopicID, *feed]
	takers   *pool[takerKey, *taker]
	proofs   proofs
	tickets  tickets

	waiting       chan struct{} // has an element for each stream and long poll
	bodies, pages *semaphore.Weighted
	parsing       quota.CPUMeter
}

// A route is one operation of openapi.yaml.
type route struct {
	pattern string
	params  string // all that its query may have
	serve   func(*call) error
}

var routes = []route{
	{"POST /v1/topics/{topic}", "key header partition " + strings.Join(optionNames(), " "), sendRaw},
	{"POST /v1/topics/{topic}/records", "", sendJSON},
	{"GET /v1/topics/{topic}/records", "from cursor partition bind limit wait", read},
	{"GET /v1/topics/{topic}/follow", "from cursor partition bind ticket", follow},
	{"POST /v1/topics/{topic}/tickets", "", issueTicket},
	{"POST /v1/queues/{queue}/take", "topic limit wait", take},
	{"POST /v1/queues/{queue}/ack", "receipt", settleAs(accept)},
	{"POST /v1/queues/{queue}/release", "receipt delay error", settleAs(release)},
	{"POST /v1/queues/{queue}/reject", "receipt error", settleAs(reject)},
	{"POST /v1/queues/{queue}/renew", "receipt", settleAs(renew)},
}

// New dials nothing until a request comes.
func New(cfg Config) *API {
	limits := capacity.Process()
	a := &API{
		cfg: cfg, mux: http.NewServeMux(),
		accounts: newPool[accountKey, *account](maxUsers, time.Minute, "users"),
		feeds:    newPool[client.TopicID, *feed](maxFeeds, 5*time.Second, "followed topics"),
		takers:   newPool[takerKey, *taker](maxTakers, time.Minute, "combinations of user, queue and topics"),
		waiting:  make(chan struct{}, min(int64(maxWaiting), limits.Descriptors/10)),
		bodies:   semaphore.NewWeighted(max(limits.Buffers(bufferBytes), maxBodyBytes)),
		pages:    semaphore.NewWeighted(limits.Buffers(bufferBytes)),
	}
	a.open, a.close = context.WithCancel(context.Background())
	methods := map[string][]string{}
	for _, r := range routes {
		a.mux.Handle(r.pattern, a.handler(r))
		method, path, _ := strings.Cut(r.pattern, " ")
		methods[path] = append(methods[path], method)
	}
	for path, allowed := range methods {
		a.mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", strings.Join(allowed, ", "))
			Refuse(w, http.StatusMethodNotAllowed, path+" takes only "+strings.Join(allowed, " and "))
		})
	}
	a.mux.HandleFunc("GET /v1/openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI)
	})
	a.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		Refuse(w, http.StatusNotFound, "there is no such route; /v1/openapi.yaml lists them")
	})
	return a
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.mux.ServeHTTP(w, r) }

// Close ends the streams, and gives up the jobs that were taken here.
func (a *API) Close() {
	a.close()
	a.takers.close()
	a.feeds.close()
	a.accounts.close()
}

// bounded returns the context for a request to the cluster. It does not end when the caller
// hangs up, since kgo would then close a connection that others share.
func (a *API) bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(a.open, callTimeout)
}
