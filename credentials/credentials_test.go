package credentials_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/certstest"
	"github.com/raftwood/raftwood/worker"
)

const secret = "opensesame"

func file(t *testing.T, dir, text string) string {
	t.Helper()
	path := filepath.Join(dir, "client.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// summary is all that Load found, or its error.
func summary(path string) string {
	c, err := credentials.Load(path)
	if err != nil {
		return err.Error()
	}
	words := []string{c.User, c.Mechanism}
	if c.Password != nil {
		words = append(words, c.Password())
	}
	if c.TLS != nil {
		words = append(words, fmt.Sprintf("ca=%v cert=%v", c.TLS.RootCAs != nil, c.TLS.GetClientCertificate != nil))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	set := certstest.New(t)
	if got := summary(set.User(t, "alice")); got != "ca=true cert=true" {
		t.Errorf("a file that came with a certificate gave %q", got)
	}
	const text = "user = alice\npassword = Pa=ss#1\nmechanism = PLAIN\ntls-ca = ca.crt\n"
	for _, variant := range []string{
		text, strings.TrimSpace(text), "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", " \n\n# note\n\t"),
		"USER=alice\nPassword=\"Pa=ss#1\"\nMechanism=PLAIN\nTLS=True\nTLS_CA=" + set.CA,
	} {
		if got := summary(file(t, set.Dir, variant)); got != "alice PLAIN Pa=ss#1 ca=true cert=false" {
			t.Errorf("%q gave %q", variant, got)
		}
	}
}

func TestABadFileIsExplainedWithoutItsSecret(t *testing.T) {
	dir := t.TempDir()
	const login = "user = a\npassword = " + secret + "\n"
	for text, cause := range map[string]string{
		"":                                  "sets nothing",
		"user = a\npasword = " + secret:     `line 2: unknown key "pasword"; did you mean "password"?`,
		"user = a\npassword: " + secret:     `line 2: expected "key = value"`,
		"user = a\npassword =\n" + secret:   `line 3: expected "key = value"`,
		"user = a\npassword = \"" + secret:  "no closing quote",
		"user = a\npassword =":              "line 2: password is empty",
		"user = a":                          "user is set, but password is not",
		"password = " + secret:              "password is set, but user is not",
		login + "tls = " + secret:           "must be true or false",
		login + "tls = false\ntls-ca = x":   "tls is false, but",
		login + "tls-cert = x":              "tls-cert is set, but tls-key is not",
		login + "tls-ca = gone":             "line 3: open " + filepath.Join(dir, "gone"),
		login + "tls-ca = client.conf":      "is not a PEM file",
		login + strings.Repeat("\n", 1<<17): "is larger than",
	} {
		if got := summary(file(t, dir, text)); !strings.Contains(got, cause) || strings.Contains(got, secret) {
			t.Errorf("%.60q gave %q, want %q", text, got, cause)
		}
	}
	if got := summary(login); !strings.Contains(got, "in place of its name") {
		t.Errorf("content as a path gave %q", got)
	}
}

func TestTheEnvironment(t *testing.T) {
	path := file(t, t.TempDir(), "user = alice\npassword = old")
	for _, step := range []struct{ name, value, want string }{
		{"TLS_CA", "", ""},
		{"CREDENTIALS", path, "alice old"},
		{"PASSWORD", " new", "alice new"},
		{"TLS", "true", "alice new ca=false cert=false"},
		{"PASSWD", secret, `credentials: unknown environment variable "RAFTWOOD_CLIENT_PASSWD"; did you mean "RAFTWOOD_CLIENT_PASSWORD"?`},
	} {
		t.Setenv("RAFTWOOD_CLIENT_"+step.name, step.value)
		if got := summary(""); got != step.want {
			t.Errorf("with %s got %q, want %q", step.name, got, step.want)
		}
	}
	if got := summary(path); got != "alice old" {
		t.Errorf("a file that is named gave %q", got)
	}
}

func TestPrintingAConfigShowsNoSecret(t *testing.T) {
	set := certstest.New(t)
	set.User(t, "alice")
	c, err := credentials.Load(file(t, set.Dir, "user=alice\npassword="+secret+"\ntls-cert=user-alice.crt\ntls-key=user-alice.key"))
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	for _, value := range []any{
		c, *c, c.TLS, struct{ hidden credentials.Credentials }{*c},
		producer.Config{Credentials: c}, consumer.Config{Credentials: c}, worker.Config{Credentials: c},
	} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			fmt.Fprintf(&out, verb, value)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
		_ = json.NewEncoder(&out).Encode(value)
	}
	if text := out.String(); !strings.Contains(text, "alice") || strings.Contains(text, secret) || strings.Contains(text, "PrivateKey") {
		t.Error(text)
	}
}
