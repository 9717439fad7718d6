//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
)

// TestLogins has Kafka's own tools make a user and its ACLs over TLS, and then
// Java's client and librdkafka log in as that user.
func TestLogins(t *testing.T) {
	t.Parallel()
	certs := certstest.New(t)
	addrs := brokertest.StartWith(t, broker.ClusterConfig{
		Size: 1, AdminPassword: brokertest.Password, TLS: broker.TLS{Cert: certs.BrokerCert, Key: certs.BrokerKey, CA: certs.CA},
	}).Addrs()
	jvm := startLauncher(t)
	tool := func(name, user, mechanism, password string, args ...string) string {
		t.Helper()
		path := filepath.Join(t.TempDir(), "client.properties")
		must(t, os.WriteFile(path, fmt.Appendf(nil, `security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=%s
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;
`, certs.CA, mechanism, user, password), 0o600))
		r, err := jvm.call("from java\n", tools[name], append([]string{"--bootstrap-server", addrs[0], "--command-config", path}, args...)...)
		must(t, err)
		return r.Stdout + r.Stderr
	}
	expect := func(output, want string) {
		t.Helper()
		if !strings.Contains(output, want) {
			t.Fatalf("want %q in:\n%s", want, output)
		}
	}
	asAdmin := func(name, args string) string {
		return tool(name, "admin", "SCRAM-SHA-512", brokertest.Password, strings.Fields(args)...)
	}
	const password = "rabbit-hole"
	asAlice := func(name, args string) string {
		return tool(name, "alice", "SCRAM-SHA-256", password, strings.Fields(args)...)
	}
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		expect(asAdmin("kafka-configs", "--alter --user alice --add-config "+mechanism+"=[password="+password+"]"), "Completed")
	}
	expect(asAdmin("kafka-configs", "--describe --user alice"), "SCRAM-SHA-512=iterations=4096")
	asAdmin("kafka-acls", "--add --allow-principal User:alice --producer --consumer --topic tea --group tea --resource-pattern-type prefixed")
	expect(asAdmin("kafka-acls", "--list --topic teapot --resource-pattern-type match"), "principal=User:alice, host=*, operation=WRITE")
	expect(asAlice("kafka-topics", "--create --topic teapot --partitions 1"), "Created topic")
	expect(asAlice("kafka-topics", "--create --topic coffee"), `has no create right`)
	expect(tool("kafka-topics", "alice", "SCRAM-SHA-256", "wrong", "--list"), "the user name or the password is wrong")
	asAlice("kafka-console-producer", "--topic teapot --sync")

	mechanisms := []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"}
	login := func(mechanism string, args ...string) []string {
		return slices.Concat([]string{
			"-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location=" + certs.CA, "-X", "sasl.mechanism=" + mechanism,
			"-X", "sasl.username=alice", "-X", "sasl.password=" + password,
		}, args)
	}
	for _, mechanism := range mechanisms {
		kcat(addrs).run(t, mechanism+"\n", login(mechanism, "-P", "-t", "teapot", "-X", "enable.idempotence=true")...)
	}
	want := "from java\n" + strings.Join(mechanisms, "\n")
	expect(kcat(addrs).run(t, "", login("SCRAM-SHA-512", "-C", "-t", "teapot", "-e")...), want)
	expect(asAlice("kafka-console-consumer", "--topic teapot --group tea --from-beginning --max-messages 4"), want)
}
