package zmtp

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"math"

	"github.com/go-zeromq/zmq4"
)

// MaxCredentialBytes is the longest user name or password that PLAIN can carry.
const MaxCredentialBytes = math.MaxUint8

// plainServer holds digests, so that a comparison does not betray a length.
type plainServer map[string][sha256.Size]byte

// PlainServer admits the given users with their passwords (RFC 24). Nothing is
// encrypted.
func PlainServer(passwords map[string]string) Security {
	s := plainServer{}
	for user, password := range passwords {
		s[user] = sha256.Sum256([]byte(password))
	}
	return s
}

func (plainServer) mechanism() (zmq4.SecurityType, bool) { return zmq4.PlainSecurity, true }

func (s plainServer) exchange(c *Conn, metadata []byte) ([]byte, error) {
	hello, err := c.expect("HELLO")
	if err != nil {
		return nil, err
	}
	user, rest, _ := cutShortString(hello)
	password, rest, ok := cutShortString(rest)
	if !ok || len(rest) > 0 {
		return nil, errors.New("the peer's HELLO is not a user and a password")
	}
	want, known := s[string(user)]
	got := sha256.Sum256(password)
	if subtle.ConstantTimeCompare(got[:], want[:]) == 0 || !known {
		return nil, c.deny("unknown user or wrong password for %q", user)
	}
	if err := c.sendCommand("WELCOME"); err != nil {
		return nil, err
	}
	theirs, err := c.expect("INITIATE")
	if err != nil {
		return nil, err
	}
	return theirs, c.sendCommand("READY", metadata)
}

type plainClient struct{ user, password string }

// PlainClient logs in to a PLAIN server.
func PlainClient(user, password string) Security { return plainClient{user, password} }

func (plainClient) mechanism() (zmq4.SecurityType, bool) { return zmq4.PlainSecurity, false }

func (p plainClient) exchange(c *Conn, metadata []byte) ([]byte, error) {
	if max(len(p.user), len(p.password)) > MaxCredentialBytes {
		return nil, fmt.Errorf("a user or a password has at most %d bytes", MaxCredentialBytes)
	}
	if err := c.sendCommand("HELLO", appendShortString(nil, p.user), appendShortString(nil, p.password)); err != nil {
		return nil, err
	}
	if _, err := c.expect("WELCOME"); err != nil {
		return nil, err
	}
	if err := c.sendCommand("INITIATE", metadata); err != nil {
		return nil, err
	}
	return c.expect("READY")
}
