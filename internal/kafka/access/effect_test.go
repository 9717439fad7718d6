package access

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
)

func denial(user string, op Operation, kind Kind, name string) ACL {
	return ACL{Kind: kind, Name: name, User: user, Host: Any, Operation: op, Deny: true}
}

func allowance(user string, op Operation, kind Kind, name string) ACL {
	return ACL{Kind: kind, Name: name, User: user, Host: Any, Operation: op}
}

func (a ACL) from(host string) ACL { a.Host = host; return a }
func (a ACL) asPrefix() ACL        { a.Prefixed = true; return a }

// gateWith has ACLs that are stored already, and so were not checked.
func gateWith(t *testing.T, required bool, acls ...ACL) *Gate {
	p := edited(t, new(Policy), Edit{Add: acls, Passwords: []Password{{"CN=typed", SHA512, new(Credential)}}})
	return NewGate(Config{Required: required, Policy: func() *Policy { return p }})
}

func TestAnACLThatCannotWorkIsRefusedWithTheReason(t *testing.T) {
	for acl, reason := range map[ACL]string{
		denial("CN=x,O=y", Read, Topic, "t"):                  "write User:x",
		allowance("O=y, cn = x", Read, Topic, "t"):            "write User:x",
		denial("OU=unit,O=y", Read, Topic, "t"):               "has none",
		denial("Group:ops", Read, Topic, "t"):                 "no user",
		denial("app-*", Read, Topic, "t"):                     "not a pattern",
		denial("u", Read, Topic, "orders*"):                   "not a pattern",
		denial("u", Read, Group, "app-*"):                     "not a pattern",
		denial("u", Read, Group, Any).asPrefix():              "not a pattern",
		allowance("u", Read, Topic, "a,b"):                    "no topic can match",
		denial("u", Read, Topic, "a b").asPrefix():            "no topic can match",
		denial("u", Read, Topic, "__delay").asPrefix():        "staging topic",
		denial("u", Write, Group, "g"):                        "not an operation",
		denial("u", IdempotentWrite, Cluster, ClusterName):    "deny write",
		denial("u", Read, Topic, "t").from("0.0.0.0"):         "no client",
		denial("u", Read, Topic, "t").from("::"):              "no client",
		denial("u", Read, Topic, "t").from("0.0.0.0/0"):       "",
		denial("CN=typed", Read, Topic, "t"):                  "",
		denial("a=b,c", All, Cluster, ClusterName):            "",
		denial("u", Read, Topic, ".").asPrefix():              "",
		denial("u", Read, Topic, "_").asPrefix():              "",
		denial(Any, Read, Group, "a b"):                       "",
		allowance("u", Write, Group, "g"):                     "",
		allowance("u", IdempotentWrite, Cluster, ClusterName): "",
	} {
		gate := gateWith(t, true)
		if err := gate.CheckNew(acl, formats.Level1); (err == nil) != (reason == "") || err != nil && !strings.Contains(err.Error(), reason) {
			t.Errorf("%+v: got %v, want %q", acl, err, reason)
		}
	}
}

func TestAStoredDenialForASubjectBindsItsCommonName(t *testing.T) {
	for subject, user := range map[string]string{
		"CN=x,O=y": "x", "O=y, OU=CN, CN=x y ": "x y", `CN=Doe\, Jo,O=y`: "Doe, Jo", `CN="Doe, Jo",O=y`: "Doe, Jo",
		`CN=\C3\A9+UID=7`: "é", "/O=y/CN=x,z": "x,z", `O=a\,CN=y,CN=x`: "x",
	} {
		gate := gateWith(t, true, allowance(Any, Read, Topic, "t"), denial(subject, Read, Topic, "t"), allowance(subject, Write, Topic, "t"))
		holder, other := gate.Rights(Identify(user, "::1")), gate.Rights(Identify("y", "::1"))
		if holder.Allows(Read, Topic, "t") || !other.Allows(Read, Topic, "t") {
			t.Errorf("the denial for %s does not bind %q alone", subject, user)
		}
		if acl := denial(subject, Read, Topic, "t"); !acl.Concerns(user) || acl.Concerns("y") {
			t.Errorf("the denial for %s is not listed for %q alone", subject, user)
		}
		if holder.Allows(Write, Topic, "t") {
			t.Errorf("the allowance for %s has come to life", subject)
		}
		if err := gate.policy().Flaws(); err == nil || !strings.HasPrefix(err.Error(), "1 of the ACLs") || !strings.Contains(err.Error(), "allow") {
			t.Errorf("the flaws for %s are %v", subject, err)
		}
	}
	gate := gateWith(t, true, allowance(Any, Read, Topic, "t"), denial("CN=*", Read, Topic, "t"), denial("CN=typed", Read, Topic, "t"))
	if !gate.Rights(Identify("typed", "::1")).Allows(Read, Topic, "t") {
		t.Error("a denial has spread from a certificate named *, or from a user whose name looks like a subject")
	}
}

func TestADenialOnAResourceWinsOverARightOnTheCluster(t *testing.T) {
	rights := gateWith(t, true, allowance("u", All, Cluster, ClusterName), denial("u", Create, Topic, "t"), denial("u", Describe, Group, "g")).Rights(Identify("u", "::1"))
	if rights.CheckCreate("t") == nil || rights.CheckCreate("other") != nil || rights.Lists("g") || !rights.Lists("other") {
		t.Error("the cluster's allowance and the denials do not each hold")
	}
}

func TestWithoutAuthenticationOnlyDenialsCount(t *testing.T) {
	gate := gateWith(t, false, denial(Any, Write, Topic, "all"), denial(Anonymous, Write, Topic, "nameless"), denial("u", Write, Topic, "named"),
		denial(Any, Write, Topic, "near").from("10.0.0.0/8"), denial(Any, Create, Cluster, ClusterName), allowance("v", Write, Topic, "free"))
	for who, want := range map[Identity]string{
		Identify("", "::1"): "named near free", Identify("", "10.0.0.1"): "named free",
		Identify("u", "::1"): "nameless near free", Identify(Admin, "10.0.0.1"): "all nameless named near free",
	} {
		rights, got := gate.Rights(who), []string{}
		for _, topic := range strings.Fields("all nameless named near free") {
			if rights.Allows(Write, Topic, topic) {
				got = append(got, topic)
			}
		}
		if strings.Join(got, " ") != want || rights.CheckIdempotence() != nil || (rights.CheckCreate("new") == nil) != (who.User == Admin) {
			t.Errorf("%v may write to %v, and creating gives %v", who, got, rights.CheckCreate("new"))
		}
	}
	sound := denial(Anonymous, Write, Topic, "t")
	if err := gate.CheckNew(sound, formats.Level1); !errors.Is(err, kerr.UnsupportedVersion) || gate.CheckNew(sound, formats.Level2) != nil {
		t.Errorf("while brokers that ignore it may run, a denial gives %v", err)
	}
}
