package wire

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
)

// authenticated is the connections that have logged in with SASL.
type authenticated struct {
	rights sync.Map // *conn to *access.Rights
}

func (a *authenticated) add(c *conn, rights *access.Rights) {
	a.rights.Store(c, rights)
	if rights.Lapsed() { // a review may have just missed it
		c.close(errLapsed)
	}
}

func (a *authenticated) remove(c *conn) { a.rights.Delete(c) }

// Review closes the connections of users that have been deleted or had a
// password changed. Without it they are closed at their next request.
func (s *Server) Review() {
	s.authenticated.rights.Range(func(key, rights any) bool {
		if c := key.(*conn); rights.(*access.Rights).Lapsed() && !c.isChangingPasswords() {
			c.close(errLapsed)
		}
		return true
	})
}

// isChangingPasswords spares a user who changes its own until it has the answer.
func (c *conn) isChangingPasswords() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.first != nil && c.first.changesPasswords()
}

func (c *call) changesPasswords() bool {
	return c.request.Key() == kmsg.AlterUserSCRAMCredentials.Int16()
}
