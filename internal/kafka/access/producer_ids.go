package access

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// A producer id is in every batch, for any reader to see, and whoever writes
// under it can add to its transaction, fence it, or have its next batch taken for
// a retry. So the bits above serialBits are a keyed hash of the user or
// transactional id that it was issued to, which any broker can check without
// asking another. They are 0 in an id that was issued to nobody in particular.
const (
	serialBits = 40
	markBits   = 63 - serialBits
)

const (
	userDomain        = "producer of user "
	transactionDomain = "producer of transactional id "
)

type mark struct {
	owner string
	bits  int64
}

func (g *Gate) markOf(domain, owner string) int64 {
	secret := g.policy().Secret
	if secret == nil || owner == "" {
		return 0
	}
	return 1 + int64(binary.BigEndian.Uint64(SHA256.sign(secret, domain+owner))%(1<<markBits-1))
}

// TransactionalProducerID makes a new serial number the id of a transactional producer.
func (g *Gate) TransactionalProducerID(serial int64, transactionalID string) int64 {
	return g.markOf(transactionDomain, transactionalID)<<serialBits | serial
}

// ProducerID makes a new serial number the id of the client's idempotent producer.
func (r *Rights) ProducerID(serial int64) int64 {
	return r.gate.markOf(userDomain, r.User)<<serialBits | serial
}

// CheckProducer refuses a producer id that was issued to another user or, for a
// batch of a transaction, to another transactional id. It allocates only when
// that is not the one that it saw last.
func (r *Rights) CheckProducer(id int64, transactionalID *string) error {
	if id>>serialBits <= 0 || !r.gate.required || r.User == Admin {
		return nil
	}
	last, domain, owner, code := &r.ownMark, userDomain, r.User, kerr.ClusterAuthorizationFailed
	if transactionalID != nil {
		last, domain, owner, code = &r.transactionMark, transactionDomain, *transactionalID, kerr.TransactionalIDAuthorizationFailed
	}
	m := last.Load()
	if m == nil || m.owner != owner || m.bits == 0 {
		m = &mark{owner, r.gate.markOf(domain, owner)}
		last.Store(m)
	}
	if m.bits != id>>serialBits {
		return kafkaerr.New(code, "%d is not a %s%.100q", id, domain, owner)
	}
	return nil
}
