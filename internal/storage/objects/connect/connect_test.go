package connect

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const secret = "hunter2/Secret"

// isolate clears AWS's variables, and points those that name servers at one that must not be asked.
func isolate(t *testing.T) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	unasked := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("asked for %s", r.URL) }))
	t.Cleanup(unasked.Close)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", unasked.URL)
	t.Setenv("AWS_ENDPOINT_URL", unasked.URL)
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOpenReachesNoServer(t *testing.T) {
	isolate(t)
	here, _ := os.Getwd()
	for cfg, want := range map[Config]string{
		{Location: "some/folder/"}:                         here + "/some/folder",
		{Location: "s3://bucket", InstanceRole: true}:      "s3://bucket",
		{Location: "S3://bucket/a/b/", InstanceRole: true}: "s3://bucket/a/b",
	} {
		if store, err := Open(cfg); err != nil || store.String() != want {
			t.Errorf("%+v gave %v, %v", cfg, store, err)
		}
	}
}

func TestBadSettingsAreNamedWithoutSecrets(t *testing.T) {
	isolate(t)
	const bucket = "s3://bucket"
	keys := file(t, "access-key = a\nsecret-key = "+secret)
	for cfg, want := range map[Config]string{
		{Region: "here"}:                                                                       "no location",
		{Location: "s3:/bucket"}:                                                               "cannot begin with s3:/",
		{Location: "s3:bucket"}:                                                                "cannot begin with s3:",
		{Location: "https://a:" + secret + "@host/bucket"}:                                     "cannot begin with https://",
		{Location: "~/objects"}:                                                                "only a shell",
		{Location: "bucket", Region: "here"}:                                                   "is a folder",
		{Location: "s3://a:" + secret + "@bucket"}:                                             "without credentials",
		{Location: bucket}:                                                                     "needs credentials",
		{Location: "s3://", CredentialsFile: keys}:                                             "empty",
		{Location: bucket + "/../up", CredentialsFile: keys}:                                   "prefix",
		{Location: bucket + strings.Repeat("/long", 60), CredentialsFile: keys}:                "the limit is 256",
		{Location: bucket + "--usw2-az1--x-s3", CredentialsFile: keys}:                         "directory bucket",
		{Location: bucket, Region: "a b", CredentialsFile: keys}:                               "region",
		{Location: bucket, Addressing: "dns", CredentialsFile: keys}:                           "path, host or auto",
		{Location: bucket, Endpoint: "localhost:8333"}:                                         "https://HOST",
		{Location: bucket, Endpoint: "https://host/bucket"}:                                    "https://HOST",
		{Location: bucket, Endpoint: "https://a:" + secret + "@host"}:                          "https://HOST",
		{Location: bucket, CA: keys}:                                                           "not https",
		{Location: bucket, CredentialsFile: keys, InstanceRole: true}:                          "keep one",
		{Location: bucket, CredentialsFile: secret}:                                            "no such file",
		{Location: bucket, CredentialsFile: file(t, secret)}:                                   "line 1",
		{Location: bucket, CredentialsFile: file(t, "secret-key = "+secret)}:                   "both access-key and secret-key",
		{Location: bucket, CredentialsFile: file(t, "access-key = a b\nsecret-key = "+secret)}: "has a space",
	} {
		if _, err := Open(cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v gave %v, want %q", cfg, err, want)
		}
	}
}

func TestTheEnvironmentAndAnAuthorityReachTheRequest(t *testing.T) {
	isolate(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signature := r.Header.Get("Authorization")
		if r.URL.Path != "/bucket/prefix/key" || !strings.Contains(signature, "=ACCESS/") || !strings.Contains(signature, "/here/") ||
			r.Header.Get("X-Amz-Security-Token") != "token" {
			t.Errorf("got %s with %v", r.URL, r.Header)
		}
		w.Header().Set("ETag", `"1"`)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL_S3": server.URL + "/", "AWS_REGION": "here", "AWS_ACCESS_KEY_ID": "ACCESS", "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": "token",
	} {
		t.Setenv(name, value)
	}
	authority := file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	for _, ca := range []string{"", authority} {
		store, err := Open(Config{Location: "s3://bucket/prefix", CA: ca})
		if err != nil {
			t.Fatal(err)
		}
		if err := store.Put(t.Context(), "key", []byte("data")); (err == nil) != (ca != "") || err != nil && !strings.Contains(err.Error(), "certificate") {
			t.Errorf("with the authority %q: %v", ca, err)
		}
	}
}
