package certs

import (
	"crypto/x509"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const year = 365 * 24 * time.Hour

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
}

// A folder holds what Issue made.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) issue(t *testing.T, order Order) {
	t.Helper()
	_, err := Issue(string(f), order)
	must(t, err)
}

func (f folder) contents(t *testing.T) map[string]string {
	t.Helper()
	entries, _ := os.ReadDir(string(f))
	contents := map[string]string{}
	for _, e := range entries {
		text, err := os.ReadFile(f.path(e.Name()))
		must(t, err)
		contents[e.Name()] = string(text)
	}
	return contents
}

func (f folder) config(stem string) Config {
	return Config{Cert: f.path(stem + ".crt"), Key: f.path(stem + ".key"), CA: f.path("ca.crt")}
}

// newFolder has brokers 1 and 2 on loopback, 3 elsewhere, 4 expired, and the user alice.
func newFolder(t *testing.T) folder {
	f := folder(filepath.Join(t.TempDir(), "tls"))
	f.issue(t, Order{Brokers: map[int32][]string{1: {"127.0.0.1"}, 2: {"127.0.0.1"}, 3: {"Three.Example.", "[::1]"}}, Users: []string{"alice"}, Validity: year})
	f.issue(t, Order{Brokers: map[int32][]string{4: {"127.0.0.1"}}, Validity: -time.Minute})
	return f
}

func TestIssueAddsToAFolderAndReplacesNothing(t *testing.T) {
	f := newFolder(t)
	before := f.contents(t)
	_, err := Issue(string(f), Order{Brokers: map[int32][]string{5: {"five"}}, Users: []string{"alice"}, Validity: year})
	wantError(t, err, "user-alice.crt exists")
	if !maps.Equal(f.contents(t), before) {
		t.Error("a refused order changed the folder")
	}

	f.issue(t, Order{Users: []string{"bob", "bob"}, Validity: 100 * year})
	for name, content := range f.contents(t) {
		if was, old := before[name]; old && was != content {
			t.Errorf("%s was replaced", name)
		}
		info, err := os.Stat(f.path(name))
		must(t, err)
		if filepath.Ext(name) != ".crt" && info.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
	}
	authority, err := readPair(f.path("ca.crt"), f.path("ca.key"))
	must(t, err)
	bob, err := readPair(f.path("user-bob.crt"), f.path("user-bob.key"))
	must(t, err)
	must(t, bob.Leaf.CheckSignatureFrom(authority.Leaf))
	if bob.Leaf.NotAfter.After(authority.Leaf.NotAfter) || bob.Leaf.IsCA || !slices.Equal(bob.Leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		t.Errorf("a user's certificate expires at %v, may sign: %v, and has the uses %v", bob.Leaf.NotAfter, bob.Leaf.IsCA, bob.Leaf.ExtKeyUsage)
	}

	must(t, os.Remove(f.path("ca.key")))
	_, err = Issue(string(f), Order{Users: []string{"carol"}, Validity: year})
	wantError(t, err, "ca.key: no such file")
	must(t, os.Remove(f.path("ca.crt")))
	_, err = Issue(string(f), Order{Users: []string{"carol"}, Validity: year})
	wantError(t, err, "but no authority")
}

func TestIssueRefusesBadNames(t *testing.T) {
	f := folder(filepath.Join(t.TempDir(), "tls"))
	for _, host := range []string{"", "one:9092", "0.0.0.0", "::", "10.0.0.256", "a b", "é.example", "a..b", "*"} {
		_, err := Issue(string(f), Order{Brokers: map[int32][]string{7: {host}}, Validity: year})
		wantError(t, err, "broker 7: ")
	}
	for _, user := range []string{"", "../up", "a/b", "a\nb", "a #b", strings.Repeat("a", 65)} {
		_, err := Issue(string(f), Order{Users: []string{user}, Validity: year})
		wantError(t, err, "a name is")
	}
	if exists(string(f)) {
		t.Error("a refused order made its folder")
	}
}

func TestOpenNamesWhatIsWrongWithTheFiles(t *testing.T) {
	f, other := newFolder(t), newFolder(t)
	one := f.config("broker-1")
	key := f.contents(t)["broker-1.key"]
	must(t, os.WriteFile(f.path("locked.key"), []byte(strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE")), 0o600))
	for cause, cfg := range map[string]Config{
		"both a certificate and its key":      {Cert: one.Cert},
		"mutual TLS needs":                    {Cert: one.Cert, Key: one.Key, Mutual: true},
		"between brokers needs":               {Cert: one.Cert, Key: one.Key},
		"no such file":                        f.config("broker-9"),
		"does not match":                      {Cert: one.Cert, Key: f.path("broker-2.key"), CA: one.CA},
		"may have been switched":              {Cert: one.Key, Key: one.Cert, CA: one.CA},
		"holds no certificate":                {Cert: one.Cert, Key: one.Key, CA: one.Key},
		"is not a PEM file":                   {Cert: f.path("user-alice.conf"), Key: one.Key, CA: one.CA},
		"is encrypted":                        {Cert: one.Cert, Key: f.path("locked.key"), CA: one.CA},
		"in place of a file's name":           {Cert: one.Cert, Key: key, CA: one.CA},
		"authority that is not trusted":       {Cert: one.Cert, Key: one.Key, CA: other.path("ca.crt")},
		`"three.example,::1", not for "127.0`: f.config("broker-3"),
		"broker-4.crt expired at":             f.config("broker-4"),
		"is not a broker's certificate":       f.config("user-alice"),
	} {
		_, err := Open(cfg, []string{"127.0.0.1"}, true, nil)
		wantError(t, err, cause)
		if err != nil && strings.Contains(err.Error(), strings.Split(key, "\n")[1]) {
			t.Errorf("the error for %q quotes the key", cause)
		}
	}

	for name, text := range f.contents(t) {
		must(t, os.WriteFile(f.path(name), []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")+"\r\n"), 0o600))
	}
	_, err := Open(one, []string{"127.0.0.1"}, true, nil)
	must(t, err)
}
