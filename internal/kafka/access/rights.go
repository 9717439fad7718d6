package access

import (
	"cmp"
	"maps"
	"net/netip"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Identity is who asks, and from where.
type Identity struct {
	User string     `json:"user"` // empty for a client that has not had to say
	Addr netip.Addr `json:"addr"`
}

// principal is the name by which ACLs know the client.
func (who Identity) principal() string { return cmp.Or(who.User, Anonymous) }

// Rights answers what one client may do, by the newest policy. It is safe for
// concurrent use.
type Rights struct {
	Identity
	gate *Gate

	// passwords is what the user had when it logged in with one that is stored.
	passwords Passwords
	current   atomic.Pointer[Policy] // one in which it still has them
	token     Token                  // with which it logged in, if any
	// The marks of its own producer ids, and of its last transactional id's.
	ownMark, transactionMark atomic.Pointer[mark]
}

// Enforced reports whether authentication is on. While it is off, a client may
// do all that is not denied.
func (r *Rights) Enforced() bool { return r.gate.required }

// Sees reports whether the client may know of a topic.
func (r *Rights) Sees(topic string) bool { return r.Allows(Describe, Topic, topic) }

// Restricted is false if the client is sure to be allowed everything.
func (r *Rights) Restricted() bool {
	if r.gate.required {
		return r.User != Admin
	}
	return r.gate.hasHadDenials()
}

// Allows reports whether the client may do op to a resource. It allocates nothing.
func (r *Rights) Allows(op Operation, kind Kind, name string) bool {
	return !r.Restricted() || r.allowed(kind, name).has(op)
}

// allowed gives a staging topic the ACLs of its target. Reading it shows records
// before their time, so that is only for those who could also cancel them.
func (r *Rights) allowed(kind Kind, name string) operationSet {
	ops := r.sum(kind, name).allowed()
	if _, staging := delaymsg.Target(name); kind == Topic && staging && !ops.has(Write) {
		ops &^= 1 << Read
	}
	return ops
}

func (r *Rights) sum(kind Kind, name string) (sum grant) {
	if kind == Topic {
		name, _ = delaymsg.Target(name)
	}
	if r.User != Admin {
		sum = r.gate.policy().indexed().sum(r.principal(), r.Addr, kind, name)
	}
	if !r.gate.required {
		sum.allow = everything
	}
	return sum
}

// denied reports whether a denial, and not just the lack of an allowance, forbids op.
func (r *Rights) denied(op Operation, kind Kind, name string) bool {
	return r.Restricted() && r.sum(kind, name).deny.has(op)
}

// Lists reports whether a listing may show a group to the client. Describe on
// the cluster shows all but those that are denied.
func (r *Rights) Lists(group string) bool {
	return r.Allows(Describe, Group, group) || r.Allows(Describe, Cluster, ClusterName) && !r.denied(Describe, Group, group)
}

var denials = map[Kind]*kerr.Error{
	Topic: kerr.TopicAuthorizationFailed, Group: kerr.GroupAuthorizationFailed,
	Cluster: kerr.ClusterAuthorizationFailed, TransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

// Check is Allows with an error for the client, and a line in the broker's log.
// The error leaves out a topic's name, since the client may know only its id.
func (r *Rights) Check(op Operation, kind Kind, name string) error {
	if r.Allows(op, kind, name) {
		return nil
	}
	if r.gate.denials.Allow() {
		r.gate.logger.Info("denied a request", "user", r.principal(), "client", r.Addr, "operation", Word(op), "kind", Word(kind), "name", name[:min(len(name), maxResourceBytes)])
	}
	if kind == Topic || kind == Cluster {
		return kafkaerr.New(denials[kind], "user %q has no %s right on the %s", r.principal(), Word(op), Word(kind))
	}
	return kafkaerr.New(denials[kind], "user %q has no %s right on %s %.100q", r.principal(), Word(op), Word(kind), name)
}

// CheckCluster is Check for the cluster.
func (r *Rights) CheckCluster(op Operation) error { return r.Check(op, Cluster, ClusterName) }

// CheckCreate checks the right to create a topic. The cluster can also give it,
// but not against a denial on the topic.
func (r *Rights) CheckCreate(topic string) error {
	switch {
	case !r.gate.required: // where neither is an allowance that could outweigh the other's denial
		return cmp.Or(r.CheckCluster(Create), r.Check(Create, Topic, topic))
	case r.Allows(Create, Cluster, ClusterName) && !r.denied(Create, Topic, topic):
		return nil
	}
	return r.Check(Create, Topic, topic)
}

// CheckIdempotence checks the right to a producer id, which anyone who may write
// to some topic has.
func (r *Rights) CheckIdempotence() error {
	if !r.gate.required || r.User == Admin || r.gate.policy().indexed().allowsSome(r.User, r.Addr, Write) || r.Allows(IdempotentWrite, Cluster, ClusterName) {
		return nil
	}
	return kafkaerr.New(kerr.ClusterAuthorizationFailed, "user %q has no write right on any topic", r.User)
}

// Operations returns what the client may do to a resource, as Kafka's bit field.
func (r *Rights) Operations(kind Kind, name string) (bits int32) {
	for _, op := range Operations[kind] {
		if r.Allows(op, kind, name) {
			bits |= 1 << op
		}
	}
	return bits
}

// Lapsed reports whether the client logged in as a user that has since been
// deleted or had a password changed, or with a token whose key has been withdrawn.
func (r *Rights) Lapsed() bool {
	if r.passwords == nil {
		return r.token.Withdrawn != nil && r.token.Withdrawn.Load()
	}
	p := r.gate.policy()
	if r.current.Load() == p {
		return false
	}
	if !maps.EqualFunc(r.passwords, p.Users[r.User], Credential.same) {
		return true
	}
	r.current.Store(p)
	return false
}
