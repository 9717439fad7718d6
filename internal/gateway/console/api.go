package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/gateway/behalf"
)

const (
	callTimeout  = 15 * time.Second
	maxBodyBytes = 2 << 20
)

// A call is one request, with a client that has its user's rights at its browser's address.
type call struct {
	request *http.Request
	to      client.Config // how client connects
	client  *kgo.Client
	admin   *admin.Client
	kadm    *kadm.Client
}

func (c call) param(name string) string { return c.request.URL.Query().Get(name) }

// A route returns what to answer as JSON, or a download.
type route func(context.Context, call) (any, error)

// run repeats a GET that failed for want of a connection, a few times. kgo gives a request up
// if it picks a dead broker twice in a row, as it may when requests share a client.
func (answer route) run(ctx context.Context, c call) (result any, err error) {
	tries := 0
	again := func(err error) bool {
		tries++
		failure, _ := errors.AsType[*net.OpError](err)
		return failure != nil && failure.Op == "dial" && !inspect.IsIncomplete(err) && c.request.Method == http.MethodGet && tries < requestRetries
	}
	err = client.Retry(ctx, again, func() error {
		result, err = answer(ctx, c)
		return err
	})
	return result, err
}

func (c *Console) asUser(answer route, timeout time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s := c.sessionOf(r)
		if s == nil {
			fail(w, errLoggedOut)
			return
		}
		if timeout > callTimeout { // the server's own deadline may be sooner
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout + callTimeout))
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		var result any
		v, err := c.connect(ctx, s, r)
		if err == nil {
			defer v.Release()
			result, err = answer.run(ctx, call{r, v.To, v.Client, admin.Wrap(v.Client), kadm.NewClient(v.Client)})
		}
		switch {
		case err == nil:
			reply(w, http.StatusOK, result)
		case errors.Is(err, kerr.SaslAuthenticationFailed), errors.Is(err, behalf.ErrClosed): // the user, the password or the session is gone
			c.sessions.end(s)
			fail(w, errLoggedOut)
		case inspect.IsIncomplete(err):
			reply(w, http.StatusOK, inspect.Partial{Why: fmt.Sprintf("%.1000s", err), Report: result})
		case ctx.Err() != nil:
			fail(w, refuse(http.StatusGatewayTimeout, "no result after %v; is a majority of the brokers up? (%v)", timeout, err))
		default:
			fail(w, err)
		}
	}
}

// connect returns a client for the address that r comes from, wherever its session began.
func (c *Console) connect(ctx context.Context, s *session, r *http.Request) (*behalf.Client, error) {
	voucher, err := c.cfg.Vouch(s.user, behalf.Address(r))
	if err != nil {
		return nil, refuse(http.StatusServiceUnavailable, "%v", err)
	}
	return s.Connect(ctx, voucher)
}

// refusal is an error that knows its HTTP status.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

var errLoggedOut = refuse(http.StatusUnauthorized, "log in first")

func statusOf(err error) int {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status
	}
	code, coded := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return http.StatusForbidden
	case kerr.UnknownTopicOrPartition, kerr.GroupIDNotFound:
		return http.StatusNotFound
	case kerr.TopicAlreadyExists, kerr.NonEmptyGroup:
		return http.StatusConflict
	case kerr.ThrottlingQuotaExceeded:
		return http.StatusTooManyRequests
	}
	if errors.Is(err, admin.ErrNotFound) {
		return http.StatusNotFound
	}
	if errors.Is(err, admin.ErrInvalid) || coded && !code.Retriable && code != kerr.UnknownServerError {
		return http.StatusBadRequest
	}
	return http.StatusBadGateway
}

func fail(w http.ResponseWriter, err error) {
	reply(w, statusOf(err), map[string]string{"error": fmt.Sprintf("%.1000s", err)})
}

func reply(w http.ResponseWriter, status int, result any) {
	if d, ok := result.(download); ok {
		d.send(w)
		return
	}
	body, err := json.Marshal(result)
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(quoteLargeIntegers(body))
}

// quoteLargeIntegers turns the integers of JSON that JavaScript might
// round into strings.
func quoteLargeIntegers(src []byte) []byte {
	const exactDigits = 15
	dst, copied := make([]byte, 0, len(src)), 0
	tokens := json.NewDecoder(bytes.NewReader(src))
	tokens.UseNumber()
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		if n, _ := token.(json.Number); len(n) > exactDigits && !strings.ContainsAny(n.String(), ".eE") {
			end := int(tokens.InputOffset())
			dst, copied = strconv.AppendQuote(append(dst, src[copied:end-len(n)]...), n.String()), end
		}
	}
	return append(dst, src[copied:]...)
}

// decode insists on JSON's media type, which no form of another site can send.
func decode(r *http.Request, into any) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return refuse(http.StatusUnsupportedMediaType, "the body must be application/json")
	}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBodyBytes))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "the request is over the limit of %d MiB", maxBodyBytes>>20)
	} else if err != nil {
		return invalid("the request is malformed: %v", err)
	}
	return nil
}
