package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/raftwood/raftwood/internal/base/settings"
)

const (
	// renewEvery is how often a file of credentials is read, and a failed renewal is tried again.
	renewEvery  = 10 * time.Second
	roleTimeout = 10 * time.Second
	// rememberedSecrets covers the keys of requests that are still under way.
	rememberedSecrets = 12
)

// Keys sign requests.
type Keys struct{ Access, Secret, Token string }

// Source gives keys, and the time at which they expire, or zero.
type Source func(context.Context) (Keys, time.Time, error)

// check quotes no key.
func (k Keys) check(access, secret string) error {
	if k.Access == "" || k.Secret == "" {
		return fmt.Errorf("both %s and %s are needed", access, secret)
	}
	if strings.ContainsFunc(k.Access+k.Secret+k.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("%s, %s or the session token has a space, a line break or a character outside ASCII", access, secret)
	}
	return nil
}

// Fixed gives the same keys for ever.
func Fixed(k Keys) Source {
	return func(context.Context) (Keys, time.Time, error) { return k, time.Time{}, nil }
}

// FromEnvironment gives the keys in AWS's variables.
func FromEnvironment() (Source, error) {
	const access, secret = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
	k := Keys{os.Getenv(access), os.Getenv(secret), os.Getenv("AWS_SESSION_TOKEN")}
	if k == (Keys{}) {
		return nil, errors.New("S3 needs credentials: set " + access + " and " + secret + ", name a file of credentials, or ask for the instance role")
	}
	return Fixed(k), k.check(access, secret)
}

// FromFile gives the keys that are in a file at the time. A pipe is read only once.
func FromFile(path string) (Source, error) {
	first, err := readKeys(path)
	if info, statErr := os.Stat(path); statErr != nil || !info.Mode().IsRegular() {
		return Fixed(first), err
	}
	return func(context.Context) (Keys, time.Time, error) {
		k, err := readKeys(path)
		return k, time.Time{}, err
	}, err
}

func readKeys(path string) (k Keys, err error) {
	entries, err := settings.ReadFile(path, []string{"access-key", "secret-key", "session-token"})
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = failure.Err // without the path, in case it is the secret
	}
	fields := map[string]*string{"access-key": &k.Access, "secret-key": &k.Secret, "session-token": &k.Token}
	for _, e := range entries {
		*fields[e.Key] = e.Value
	}
	if err = cmp.Or(err, k.check("access-key", "secret-key")); err != nil {
		return Keys{}, fmt.Errorf("the file of S3 credentials: %w", err)
	}
	return k, nil
}

// FromRole gives the keys of the pod's, the container's or the machine's role, as AWS's
// variables select. Nothing else in this package asks a metadata service.
func FromRole() Source {
	transport := newTransport(nil)
	transport.DisableKeepAlives = true
	transport.Proxy = func(req *http.Request) (*url.URL, error) {
		if req.URL.Scheme != "https" { // a proxy would get its own role's keys, or see ours
			return nil, nil
		}
		return http.ProxyFromEnvironment(req)
	}
	client := &http.Client{
		Transport:     shortReplies{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var endpoint string // minio-go would use it for the other kinds of role too
	if cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")) == "" {
		endpoint = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	}
	return func(ctx context.Context) (Keys, time.Time, error) {
		ctx, cancel := context.WithTimeout(ctx, roleTimeout)
		defer cancel()
		role := credentials.IAM{Client: client, Endpoint: endpoint}
		v, err := role.RetrieveWithCredContext(&credentials.CredContext{Client: client, Context: ctx})
		k := Keys{v.AccessKeyID, v.SecretAccessKey, v.SessionToken}
		if err = cmp.Or(err, k.check("AccessKeyId", "SecretAccessKey")); err != nil {
			return Keys{}, time.Time{}, fmt.Errorf("getting the instance role's credentials: %w", err)
		}
		return k, v.Expiration, nil
	}
}

type shortReplies struct{ next http.RoundTripper }

func (s shortReplies) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.next.RoundTrip(req)
	if err == nil {
		resp.Body = objectBody{io.LimitReader(resp.Body, 64<<10), resp.Body}
	}
	return resp, err
}

// keyring renews keys before a request, so that minio-go never does: it would make all requests
// wait on a lock, whatever their contexts, and drop valid keys when a renewal fails.
type keyring struct {
	source   Source
	signer   *credentials.Credentials
	renewing chan struct{} // has an item during a renewal

	mu               sync.Mutex
	keys             Keys
	renewAt, expires time.Time
	failure          error    // of the last renewal
	secrets          []string // the latest
}

func newKeyring(source Source) *keyring {
	r := &keyring{source: source, renewing: make(chan struct{}, 1)}
	r.signer = credentials.New(r)
	return r
}

func (r *keyring) state() (valid, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	valid = r.keys != (Keys{}) && (r.expires.IsZero() || now.Before(r.expires))
	return valid, !valid || now.After(r.renewAt)
}

// renew returns an error only if there are no valid keys.
func (r *keyring) renew(ctx context.Context) error {
	if valid, due := r.state(); !due || valid && len(r.renewing) > 0 {
		return nil
	}
	select {
	case r.renewing <- struct{}{}:
		defer func() { <-r.renewing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	valid, due := r.state()
	if !due {
		return nil
	}
	keys, expires, err := r.source(ctx)
	r.record(keys, expires, err)
	r.signer.Expire()
	if valid {
		return nil
	}
	return err
}

func (r *keyring) record(keys Keys, expires time.Time, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure, r.renewAt = err, time.Now().Add(renewEvery)
	if err != nil {
		return
	}
	if keys != r.keys {
		r.secrets = append(r.secrets[max(0, len(r.secrets)+3-rememberedSecrets):], keys.Token, keys.Secret, keys.Access)
	}
	r.keys, r.expires = keys, expires
	if !expires.IsZero() {
		r.renewAt = time.Now().Add(max(time.Until(expires)/2, renewEvery))
	}
}

// refused has the next request renew the keys, and returns why the last renewal failed, if it did.
func (r *keyring) refused() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.renewAt = time.Time{}
	}
	return r.failure
}

// hide takes keys out of a text, since a server's error may repeat the request.
func (r *keyring) hide(text string) string {
	r.mu.Lock()
	secrets := slices.Clone(r.secrets)
	r.mu.Unlock()
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) }) // one may contain another
	var pairs []string
	for _, secret := range secrets {
		if secret != "" {
			pairs = append(pairs, secret, "***", url.QueryEscape(secret), "***")
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// Retrieve, RetrieveWithCredContext and IsExpired make a credentials.Provider.
func (r *keyring) Retrieve() (credentials.Value, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return credentials.Value{AccessKeyID: r.keys.Access, SecretAccessKey: r.keys.Secret, SessionToken: r.keys.Token, SignerType: credentials.SignatureV4}, nil
}

func (r *keyring) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return r.Retrieve()
}

func (r *keyring) IsExpired() bool { return false }
