package s3_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects/s3"
)

func TestErrorsHoldNoCredentialsOrControlCharacters(t *testing.T) {
	t.Parallel()
	m, s := newStore(t, patient)
	echo := fmt.Sprint(testKeys, " ", url.QueryEscape(testKeys.Token), "\n\u009b2J", strings.Repeat(testKeys.Token, 200))
	for _, f := range []fault{
		reply(http.StatusForbidden, "<Error><Code>SignatureDoesNotMatch</Code><Message>"+echo+"</Message></Error>"),
		reply(http.StatusBadRequest, echo),
	} {
		for method, call := range calls {
			m.next(f, f, f)
			err := call(t.Context(), s)
			if text := fmt.Sprint(err); err == nil || len(text) > 600 || strings.ContainsAny(text, "\n\u009b") ||
				strings.Contains(text, testKeys.Access) || strings.Contains(text, "secret") || strings.Contains(text, "tok") {
				t.Errorf("%s gave %q", method, text)
			}
		}
	}
}

func expectSigner(t *testing.T, m *mock, accessKey string) {
	t.Helper()
	seen := m.seen()
	if got := seen[len(seen)-1].Header.Get("Authorization"); !strings.Contains(got, "Credential="+accessKey+"/") {
		t.Errorf("signed with %q, want %s", got, accessKey)
	}
}

func TestAFileOfCredentialsCanBeReplaced(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "credentials")
	must(t, os.WriteFile(path, []byte("access-key = FIRST\nsecret-key = first-secret"), 0o600))
	keys, err := s3.FromFile(path)
	must(t, err)
	m, _ := newStore(t, patient)
	s := m.open(t, s3.Config{Region: "here", Keys: keys}, patient)
	must(t, calls["get"](t.Context(), s))
	expectSigner(t, m, "FIRST")

	must(t, os.WriteFile(path, []byte("access-key = SECOND\nsecret-key = second-secret"), 0o600))
	expired := refuse(http.StatusBadRequest, "ExpiredToken")
	m.next(expired)
	must(t, calls["get"](t.Context(), s))
	expectSigner(t, m, "SECOND")

	must(t, os.WriteFile(path, []byte("access-key = HALF"), 0o600))
	m.next(expired, expired, expired)
	expectFailure(t, "a refusal beside a broken file", calls["get"](t.Context(), s), "both access-key and secret-key")
	must(t, calls["get"](t.Context(), s))
	expectSigner(t, m, "SECOND")
}

func TestCallsDoNotWaitForARenewalBeyondTheirContext(t *testing.T) {
	t.Parallel()
	asked, answer := make(chan struct{}), make(chan struct{})
	m, _ := newStore(t, patient)
	s := m.open(t, s3.Config{Region: "here", Keys: func(context.Context) (s3.Keys, time.Time, error) {
		close(asked)
		<-answer
		return testKeys, time.Time{}, nil
	}}, patient)
	first := make(chan error)
	go func() { first <- calls["get"](t.Context(), s) }()
	<-asked
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := calls["get"](ctx, s); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	close(answer)
	must(t, <-first)
}

func TestInstanceRole(t *testing.T) {
	var issued atomic.Int32
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token":
			fmt.Fprint(w, "session")
		case r.URL.Path != "/container" && r.Header.Get("X-aws-ec2-metadata-token") != "session":
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "/security-credentials/"):
			fmt.Fprint(w, "broker")
		default: // the first keys have already expired
			n := issued.Add(1)
			fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": "ROLE%d", "SecretAccessKey": "role-secret", "Token": "role-token", "Expiration": %q}`,
				n, time.Now().Add(time.Duration(2*n-3)*time.Hour).Format(time.RFC3339))
		}
	}))
	defer metadata.Close()
	// These would send the client to Amazon's own addresses.
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "")
	t.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "")
	t.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.URL)
	for _, container := range []string{"", metadata.URL + "/container"} {
		t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", container)
		issued.Store(0)
		m, _ := newStore(t, patient)
		s := m.open(t, s3.Config{Region: "here", Keys: s3.FromRole()}, patient)
		for _, want := range []string{"ROLE1", "ROLE2", "ROLE2"} {
			must(t, calls["get"](t.Context(), s))
			expectSigner(t, m, want)
		}
		if token := m.seen()[0].Header.Get("X-Amz-Security-Token"); token != "role-token" {
			t.Errorf("sent the token %q", token)
		}
	}
}
