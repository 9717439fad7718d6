package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
)

func TestCredentials(t *testing.T) {
	set := certstest.New(t)
	addrs := brokertest.StartWith(t, broker.ClusterConfig{
		Size: 1, AdminPassword: brokertest.Password, TLS: broker.TLS{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA},
	}).Addrs()
	const wrong = "not the password"
	t.Setenv("RAFTWOOD_CLIENT_USER", "admin")
	t.Setenv("RAFTWOOD_CLIENT_PASSWORD", wrong)
	t.Setenv("RAFTWOOD_CLIENT_TLS_CA", set.CA)
	login, results := filepath.Join(set.Dir, "admin.conf"), t.TempDir()
	if err := os.WriteFile(login, []byte("user = admin\ntls-ca = ca.crt\npassword = "+brokertest.Password), 0o600); err != nil {
		t.Fatal(err)
	}

	var shown string
	remote := " --brokers " + addrs[0]
	for args, want := range map[string]string{
		remote: "the login failed",
		"--credentials " + set.User(t, "bob") + remote:               "start with logbench-\n",
		"--credentials " + login:                                     "needs --brokers",
		"--credentials " + login + remote + " --client lean,kgo,sdk": "came back once",
		"": "came back once", // the embedded cluster gets no credentials
	} {
		_, stdout, stderr := logbench(t.Context(), "--partitions 1 --warmup 0 --count 100 "+args, "--results", results)
		if shown += stdout + stderr; !strings.Contains(stdout+stderr, want) {
			t.Errorf("%s:\n%s%s", args, stdout, stderr)
		}
	}
	saved, _ := filepath.Glob(filepath.Join(results, "*"))
	for _, path := range saved {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		shown += string(text)
	}
	if len(saved) == 0 || strings.Contains(shown, brokertest.Password) || strings.Contains(shown, wrong) {
		t.Errorf("the output and the %d files saved should hold no password:\n%s", len(saved), shown)
	}
}
