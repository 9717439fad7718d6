package httpapi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
)

// codes has the word for each status, by which a stream too can name it.
var codes = map[int]string{
	http.StatusBadRequest:                   "invalid",
	http.StatusUnauthorized:                 "unauthenticated",
	http.StatusForbidden:                    "forbidden",
	http.StatusNotFound:                     "not_found",
	http.StatusMethodNotAllowed:             "wrong_method",
	http.StatusConflict:                     "lock_lost",
	http.StatusGone:                         "topic_deleted",
	http.StatusRequestEntityTooLarge:        "too_large",
	http.StatusUnsupportedMediaType:         "unsupported_encoding",
	http.StatusRequestedRangeNotSatisfiable: "past_the_end",
	http.StatusMisdirectedRequest:           "unknown_host",
	http.StatusUnprocessableEntity:          "key_reused",
	http.StatusTooManyRequests:              "over_limit",
	http.StatusNotImplemented:               "upgrade_unfinished",
	http.StatusServiceUnavailable:           "unavailable",
}

// refusal is an error that knows its HTTP status. Brokers send it to each other.
type refusal struct {
	Status     int    `json:"status"`
	Message    string `json:"message"`
	retryAfter time.Duration
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{Status: status, Message: fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...))}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

func tooMany(retryAfter time.Duration, format string, args ...any) error {
	r := refuse(http.StatusTooManyRequests, format, args...)
	r.retryAfter = retryAfter
	return r
}

func atLimit(limit int, what string) error {
	return tooMany(time.Second, "this broker has its limit of %d %s", limit, what)
}

var errStopping = refuse(http.StatusServiceUnavailable, "this broker is stopping")

func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return refuse(http.StatusServiceUnavailable, "no result in time; is a majority of the brokers up? (%v)", err)
	}
	return refuse(statusOf(err), "%v", err)
}

func statusOf(err error) int {
	code, coded := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.SaslAuthenticationFailed:
		return http.StatusUnauthorized
	case kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return http.StatusForbidden
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID:
		return http.StatusNotFound
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return http.StatusRequestEntityTooLarge
	case kerr.PolicyViolation, kerr.ShareSessionLimitReached:
		return http.StatusTooManyRequests
	case kerr.UnsupportedVersion:
		return http.StatusNotImplemented
	}
	if coded && !code.Retriable && code != kerr.UnknownServerError && !client.LockedOut(err) {
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// passing reports whether the same request to the cluster may succeed later.
func passing(err error) bool {
	_, decided := errors.AsType[*refusal](err)
	_, coded := errors.AsType[*kerr.Error](err)
	return !decided && (client.Transient(err) || !coded && !client.Denied(err))
}

func (r *refusal) fields() map[string]any {
	return map[string]any{"code": codes[r.Status], "error": r.Message}
}

func (r *refusal) send(w http.ResponseWriter, more map[string]any) {
	if r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", strconv.Itoa(int(max(r.retryAfter+time.Second-1, time.Second)/time.Second)))
	}
	body := r.fields()
	maps.Copy(body, more)
	reply(w, r.Status, body)
}

// Refuse answers a request in the form that all the API's errors have.
func Refuse(w http.ResponseWriter, status int, cause string) {
	refuse(status, "%s", cause).send(w, nil)
}
