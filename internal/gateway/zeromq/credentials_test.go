package zeromq

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/raftwood/raftwood/internal/gateway/zmtp"
)

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "f")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// asSaved returns the text as various editors write it.
func asSaved(t *testing.T, text string) []string {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	must(t, err)
	return []string{
		text, wide, "\ufeff" + text, strings.TrimSpace(text),
		strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), strings.ReplaceAll(text, "\n", " \n\n\t"),
	}
}

func TestPasswordFiles(t *testing.T) {
	want := map[string]string{"ann": "a=b c#", "zoë": "pässword"}
	for _, text := range asSaved(t, "ann=a=b c#\n# bob=old\nzoë = pässword\n") {
		if got, err := ReadPasswords(file(t, text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{
		"# nobody\n":                    "lists no user",
		"a=1\r\nann:hunter2\r\n":        ":2: expected USER=PASSWORD",
		"ann=\"hunter2\"":               "in quotes",
		"ann=hunter2 # new":             "# comment",
		"ann=\n":                        ":1: expected USER=PASSWORD",
		"ann=1\nann=hunter2\n":          `:2: user "ann" is listed twice`,
		"ann=hunter2\xe4\n":             "save the file as UTF-8",
		"a=" + strings.Repeat("p", 256): "at most 255 bytes",
	} {
		if _, err := ReadPasswords(file(t, text)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}

func TestKeyFiles(t *testing.T) {
	dir := t.TempDir()
	publicPath, secretPath := filepath.Join(dir, "public"), filepath.Join(dir, "secret")
	public, err := WriteKeys(publicPath, secretPath)
	must(t, err)
	if _, err := WriteKeys(publicPath, secretPath); !errors.Is(err, os.ErrExist) {
		t.Fatalf("writing over keys: %v", err)
	}
	if info, err := os.Stat(secretPath); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the secret's file is %v, %v", info, err)
	}
	if secret, err := ReadSecretKey(secretPath); err != nil || secret.Public() != public {
		t.Fatalf("the pair does not match: %v", err)
	}

	certificate, err := os.ReadFile(publicPath)
	must(t, err)
	second, revoked := zmtp.NewSecret().Public(), zmtp.NewSecret().Public()
	list := "metadata\n    name = Ann A\n" + string(certificate) + second.Z85() + "  bob's laptop\n#" + revoked.Z85() + "\n"
	for _, text := range asSaved(t, list) {
		if got, err := ReadPublicKeys(file(t, text)); err != nil || !slices.Equal(got, []zmtp.Key{public, second}) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}

	_, secretAsPublic := ReadPublicKeys(secretPath)
	_, publicAsSecret := ReadSecretKey(publicPath)
	_, mismatched := ReadSecretKey(file(t, string(certificate)+"secret-key = "+second.Z85()))
	_, cut := ReadPublicKeys(file(t, "\n"+second.Z85()[:39]))
	_, empty := ReadPublicKeys(file(t, ""))
	for cause, err := range map[string]error{
		"holds a secret key": secretAsPublic, "holds 0 secret keys": publicAsSecret, "does not belong": mismatched,
		":2: a key has 40 characters, not 39": cut, "lists no key": empty,
	} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestOnlySecuredEndpointsMayBeExposed(t *testing.T) {
	const exposed = "tcp://*:5555"
	for _, cfg := range []Config{{Ingest: exposed}, {Publish: exposed}, {Ingest: anyPort, RPC: exposed}, {Work: []Work{{"t", exposed}}}} {
		if _, err := plan(cfg); !errors.Is(err, ErrExposed) {
			t.Errorf("%+v: got %v", cfg, err)
		}
		insecure, secured := cfg, cfg
		insecure.Insecure, secured.Security = true, zmtp.PlainServer(nil)
		for _, allowed := range []Config{insecure, secured} {
			_, err := plan(allowed)
			must(t, err)
		}
	}
}
