package access

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

func gateOf(p **Policy) *Gate {
	return NewGate(Config{Required: true, Policy: func() *Policy { return *p }})
}

func edited(t interface{ Fatal(...any) }, p *Policy, e Edit) *Policy {
	e, err := p.Plan(e)
	if err != nil {
		t.Fatal(err)
	}
	return p.With(e)
}

// plainly decides as Kafka's documentation words it.
func plainly(acls []ACL, user, host string, op Operation, kind Kind, name string) (allowed bool) {
	implies := map[Operation][]Operation{Describe: {Read, Write, Delete, Alter}, DescribeConfigs: {AlterConfigs}}
	for _, a := range acls {
		atHost := a.Host == "*" || a.Host == host || a.Host == "10.0.0.0/8" && strings.HasPrefix(host, "10.")
		named := a.Prefixed && strings.HasPrefix(name, a.Name) || !a.Prefixed && (a.Name == name || a.Name == "*")
		if a.Kind != kind || !named || !atHost || a.User != user && a.User != "*" {
			continue
		}
		exact := a.Operation == op || a.Operation == All
		if a.Deny && exact {
			return false
		}
		allowed = allowed || !a.Deny && (exact || slices.Contains(implies[op], a.Operation))
	}
	return allowed
}

func TestDecisionsMatchAPlainModel(t *testing.T) {
	names := []string{"a", "ab", "abc", "b", "*"}
	hosts := []string{"10.0.0.1", "192.0.2.1", "::1"}
	acl := rapid.Custom(func(t *rapid.T) ACL {
		return ACL{
			Kind: rapid.SampledFrom([]Kind{Topic, Group}).Draw(t, "kind"), Name: rapid.SampledFrom(names).Draw(t, "name"), Prefixed: rapid.Bool().Draw(t, "prefixed"),
			User: rapid.SampledFrom([]string{"u", "v", "*"}).Draw(t, "user"), Host: rapid.SampledFrom(append([]string{"*", "10.0.0.0/8"}, hosts...)).Draw(t, "host"),
			Operation: Operation(rapid.IntRange(int(All), int(IdempotentWrite)).Draw(t, "op")), Deny: rapid.Bool().Draw(t, "deny"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		acls, gone := rapid.SliceOfN(acl, 0, 40).Draw(t, "acls"), rapid.SliceOfN(acl, 0, 10).Draw(t, "gone")
		stored, err := json.Marshal(edited(t, edited(t, new(Policy), Edit{Add: slices.Concat(acls, gone)}), Edit{Remove: gone}))
		p := new(Policy)
		if err := errors.Join(err, json.Unmarshal(stored, p)); err != nil {
			t.Fatal(err)
		}
		acls = slices.DeleteFunc(acls, func(a ACL) bool { return slices.Contains(gone, a) })
		gate := gateOf(&p)
		for _, host := range hosts {
			rights, writesSome := gate.Rights(Identify("u", host)), false
			for _, name := range slices.Concat(names[:4], []string{"az", "abz", "abcz", "bz", "*z", "z"}) {
				for _, op := range Operations[Topic] {
					if got, want := rights.Allows(op, Topic, name), plainly(acls, "u", host, op, Topic, name); got != want {
						t.Fatalf("%v on %q from %s: got %v", op, name, host, got)
					}
				}
				writesSome = writesSome || rights.Allows(Write, Topic, name)
			}
			if got := rights.CheckIdempotence() == nil; got != writesSome {
				t.Fatalf("from %s, a producer id is allowed: %v; some write is: %v", host, got, writesSome)
			}
		}
	})
}

func TestAnAddressMatchesHoweverItIsWritten(t *testing.T) {
	for _, pair := range [][2]string{
		{"10.0.0.1", "::ffff:10.0.0.1"}, {"::ffff:10.0.0.1", "10.0.0.1"}, {"::ffff:10.0.0.0/104", "10.0.0.1"},
		{"0:0:0:0:0:0:0:1", "::1"}, {"FE80::1", "fe80::1%eth0"}, {"10.9.9.9/8", "10.0.0.1"},
	} {
		p := edited(t, new(Policy), Edit{Add: []ACL{{Kind: Topic, Name: "t", User: "u", Host: pair[0], Operation: Read}}})
		if gate := gateOf(&p); !gate.Rights(Identify("u", pair[1])).Allows(Read, Topic, "t") || gate.Rights(Identify("u", "192.0.2.1")).Allows(Read, Topic, "t") {
			t.Errorf("an ACL for %s is not for %s and its like alone", pair[0], pair[1])
		}
	}
}

func TestChecksOfAProduceAllocateNothing(t *testing.T) {
	var acls []ACL
	for i := range 1000 {
		acls = append(acls, ACL{Kind: Topic, Name: fmt.Sprint("team", i, "."), Prefixed: true, User: "u", Host: Any, Operation: Write})
	}
	p := edited(t, new(Policy), Edit{Add: acls})
	gate, transaction := gateOf(&p), "txn"
	rights := gate.Rights(Identify("u", "10.0.0.1"))
	own, transactional := rights.ProducerID(7), gate.TransactionalProducerID(8, transaction)
	if n := testing.AllocsPerRun(100, func() {
		if err := errors.Join(rights.Check(Write, Topic, "team512.orders"), rights.CheckProducer(own, nil), rights.CheckProducer(transactional, &transaction)); err != nil || rights.Lapsed() {
			t.Fatal(err)
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestLimits(t *testing.T) {
	var full Edit
	for i := range MaxACLs {
		full.Add = append(full.Add, ACL{Kind: Topic, Name: fmt.Sprint(i), User: "u", Host: Any, Operation: Read})
	}
	for i := range MaxUsers {
		full.Passwords = append(full.Passwords, Password{fmt.Sprint(i), SHA256, new(Credential)})
	}
	p := new(Policy).With(full)
	edited(t, p, Edit{Add: full.Add[:1], Passwords: []Password{{"0", SHA512, new(Credential)}}})
	for _, more := range []Edit{{Add: []ACL{{Kind: Group}}}, {Passwords: []Password{{"new", SHA256, new(Credential)}}}} {
		if _, err := p.Plan(more); !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("%+v gave %v", more, err)
		}
	}
}
