package inspect

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
)

func TestARefusalKeepsItsCause(t *testing.T) {
	code := kerr.GroupAuthorizationFailed
	own := client.Refusal(code.Code, new("ops has no describe-configs right"))
	for _, c := range []struct {
		err           error
		message, want string
	}{
		{code, "", code.Description},
		{code, "as given", "as given"},
		{own, "", "ops has no describe-configs right"},
		{fmt.Errorf("partition 3: %w", own), "", "partition 3: ops has no describe-configs right"},
		{client.Refusal(code.Code, new("")), "", code.Description},
	} {
		err := Refusal("queue", c.err, c.message)
		if want := "queue: " + c.want + " (GROUP_AUTHORIZATION_FAILED)"; err.Error() != want || !errors.Is(err, code) || !errors.Is(err, ErrDenied) {
			t.Errorf("got %q, want %q", err, want)
		}
	}
}
