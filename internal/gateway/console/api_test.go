package console

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

func TestOnlyAViewIsRepeatedAfterADeadBroker(t *testing.T) {
	dead := inspect.Refusal("cannot list groups", &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, "")
	for name, c := range map[string]struct {
		method          string
		failure         error
		failures, tries int
	}{
		"view":          {http.MethodGet, dead, 2, 3},
		"all are dead":  {http.MethodGet, dead, 100, requestRetries},
		"change":        {http.MethodPost, dead, 1, 1},
		"partial view":  {http.MethodGet, inspect.Incomplete(dead), 1, 1},
		"other failure": {http.MethodGet, errors.New("refused"), 1, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			result, err := route(func(context.Context, call) (any, error) {
				if tries++; tries <= c.failures {
					return tries, c.failure
				}
				return tries, nil
			}).run(t.Context(), call{request: &http.Request{Method: c.method}})
			if result != c.tries || (err == nil) != (c.tries > c.failures) {
				t.Errorf("%s: got the result of try %v with %v, want that of try %d", name, result, err, c.tries)
			}
		})
	}
}
