package zmtp

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"slices"

	"github.com/go-zeromq/zmq4"
	"golang.org/x/crypto/nacl/secretbox"
)

// The handshake of RFC 26. Each side has a permanent key pair, and a transient
// one for the connection.

const (
	helloNonce    = "CurveZMQHELLO---"
	welcomeNonce  = "WELCOME-"
	cookieNonce   = "COOKIE--"
	initiateNonce = "CurveZMQINITIATE"
	vouchNonce    = "VOUCH---"
	readyNonce    = "CurveZMQREADY---"
	clientNonce   = "CurveZMQMESSAGEC"
	serverNonce   = "CurveZMQMESSAGES"

	curveVersion   = "\x01\x00"
	helloPadding   = 72 // makes HELLO longer than its answer
	helloKeyAt     = len(curveVersion) + helloPadding
	signatureBytes = 64
	helloBytes     = helloKeyAt + keyBytes + counterBytes + secretbox.Overhead + signatureBytes

	// A cookie and a vouch are each two keys in a box.
	keysBoxBytes = randomBytes + secretbox.Overhead + 2*keyBytes
)

type curveServer struct {
	public, secret Key
	clients        map[Key]bool
}

// CurveServer admits the clients that prove one of the given public keys.
func CurveServer(secret Key, clients []Key) Security {
	s := &curveServer{public: secret.Public(), secret: secret, clients: map[Key]bool{}}
	for _, client := range clients {
		s.clients[client] = true
	}
	return s
}

func (*curveServer) mechanism() (zmq4.SecurityType, bool) { return zmq4.CurveSecurity, true }

func (s *curveServer) exchange(c *Conn, metadata []byte) ([]byte, error) {
	hello, err := c.expect("HELLO")
	if err != nil {
		return nil, err
	}
	if len(hello) != helloBytes || !bytes.HasPrefix(hello, []byte(curveVersion)) {
		return nil, errors.New("the peer's HELLO is not that of CurveZMQ 1.0")
	}
	theirTransient := Key(hello[helloKeyAt:])
	greetingKey, err := agree(theirTransient, s.secret)
	if err != nil {
		return nil, err
	}
	if _, ok := greetingKey.open(nil, helloNonce, hello[helloKeyAt+keyBytes:]); !ok {
		return nil, errors.New("the peer has a wrong public key for this server")
	}

	transient, cookieKey := NewSecret(), sharedKey(NewSecret())
	public := transient.Public()
	cookie := cookieKey.sealRandom(cookieNonce, slices.Concat(theirTransient[:], transient[:]))
	if err := c.sendCommand("WELCOME", greetingKey.sealRandom(welcomeNonce, slices.Concat(public[:], cookie))); err != nil {
		return nil, err
	}

	initiate, err := c.expect("INITIATE")
	if err != nil {
		return nil, err
	}
	if len(initiate) < keysBoxBytes || subtle.ConstantTimeCompare(initiate[:keysBoxBytes], cookie) == 0 {
		return nil, errors.New("the peer's INITIATE does not return its cookie")
	}
	boxes := &session{sendPrefix: serverNonce, recvPrefix: clientNonce}
	if boxes.key, err = agree(theirTransient, transient); err != nil {
		return nil, err
	}
	content, err := boxes.openCounted(nil, initiateNonce, initiate[keysBoxBytes:])
	if err != nil {
		return nil, err
	}
	if len(content) < keyBytes+keysBoxBytes {
		return nil, errors.New("the peer's INITIATE is cut short")
	}
	client, vouch, theirs := Key(content), content[keyBytes:][:keysBoxBytes], content[keyBytes+keysBoxBytes:]
	if !s.vouches(client, vouch, theirTransient, transient) {
		return nil, c.deny("the peer does not hold the secret of the key %s", client.Z85())
	}
	if !s.clients[client] {
		return nil, c.deny("the key %s is not allowed", client.Z85())
	}
	err = c.sendCommand("READY", boxes.sealCounted(nil, readyNonce, metadata))
	c.curve = boxes
	return theirs, err
}

// vouches reports whether the owner of the client key made this connection, and
// meant it for this server.
func (s *curveServer) vouches(client Key, vouch []byte, theirTransient, transient Key) bool {
	key, err := agree(client, transient)
	if err != nil {
		return false
	}
	content, ok := key.open(nil, vouchNonce, vouch)
	return ok && bytes.Equal(content, slices.Concat(theirTransient[:], s.public[:]))
}

type curveClient struct{ public, secret, server Key }

// CurveClient connects to the server that proves the given public key.
func CurveClient(secret, server Key) Security { return &curveClient{secret.Public(), secret, server} }

func (*curveClient) mechanism() (zmq4.SecurityType, bool) { return zmq4.CurveSecurity, false }

func (k *curveClient) exchange(c *Conn, metadata []byte) ([]byte, error) {
	transient := NewSecret()
	public := transient.Public()
	greetingKey, err := agree(k.server, transient)
	if err != nil {
		return nil, err
	}
	boxes := &session{key: greetingKey, sendPrefix: clientNonce, recvPrefix: serverNonce}
	signature := boxes.sealCounted(nil, helloNonce, make([]byte, signatureBytes))
	if err := c.sendCommand("HELLO", []byte(curveVersion), make([]byte, helloPadding), public[:], signature); err != nil {
		return nil, err
	}

	welcome, err := c.expect("WELCOME")
	if err != nil {
		return nil, err
	}
	content, ok := greetingKey.open(nil, welcomeNonce, welcome)
	if !ok || len(content) != keyBytes+keysBoxBytes {
		return nil, errors.New("the server does not hold the secret of its key")
	}
	theirTransient, cookie := Key(content), content[keyBytes:]
	if boxes.key, err = agree(theirTransient, transient); err != nil {
		return nil, err
	}
	vouchKey, err := agree(theirTransient, k.secret)
	if err != nil {
		return nil, err
	}
	vouch := vouchKey.sealRandom(vouchNonce, slices.Concat(public[:], k.server[:]))
	if err := c.sendCommand("INITIATE", cookie, boxes.sealCounted(nil, initiateNonce, slices.Concat(k.public[:], vouch, metadata))); err != nil {
		return nil, err
	}

	ready, err := c.expect("READY")
	if err != nil {
		return nil, err
	}
	c.curve = boxes
	return boxes.openCounted(nil, readyNonce, ready)
}
