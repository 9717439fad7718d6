package zmtp

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"

	"golang.org/x/crypto/curve25519"
	"golang.org/x/crypto/nacl/box"
	"golang.org/x/crypto/nacl/secretbox"
)

const (
	messageCommand = "\x07MESSAGE"

	// A nonce is a fixed prefix, and then a counter or random bytes. Only that
	// second part is sent, ahead of its box.
	nonceBytes   = 24
	counterBytes = 8
	randomBytes  = 16

	// boxOverhead is what CURVE adds to a frame; the last byte is for the flags.
	boxOverhead = len(messageCommand) + counterBytes + secretbox.Overhead + 1

	// boxedCommand stands for flagCommand inside a box.
	boxedCommand = 2
)

// A sharedKey seals and opens the boxes between two key pairs.
type sharedKey [keyBytes]byte

// agree refuses the public keys of low order, with which anyone knows the result.
func agree(public, secret Key) (*sharedKey, error) {
	if _, err := curve25519.X25519(secret[:], public[:]); err != nil {
		return nil, errors.New("the peer's key is not a usable public key")
	}
	var shared [keyBytes]byte
	box.Precompute(&shared, (*[keyBytes]byte)(&public), (*[keyBytes]byte)(&secret))
	return (*sharedKey)(&shared), nil
}

// seal appends the nonce's suffix and the box.
func (k *sharedKey) seal(dst []byte, prefix string, suffix, plain []byte) []byte {
	var nonce [nonceBytes]byte
	copy(nonce[copy(nonce[:], prefix):], suffix)
	return secretbox.Seal(append(dst, suffix...), plain, &nonce, (*[keyBytes]byte)(k))
}

func (k *sharedKey) sealRandom(prefix string, plain []byte) []byte {
	var suffix [randomBytes]byte
	rand.Read(suffix[:])
	return k.seal(nil, prefix, suffix[:], plain)
}

// open undoes seal, and appends the content.
func (k *sharedKey) open(dst []byte, prefix string, sealed []byte) ([]byte, bool) {
	var nonce [nonceBytes]byte
	n := copy(nonce[copy(nonce[:], prefix):], sealed)
	return secretbox.Open(dst, sealed[n:], &nonce, (*[keyBytes]byte)(k))
}

// A session boxes the frames of one connection. Its sending half is guarded by
// Conn.writing, and its receiving half belongs to the reader.
type session struct {
	key *sharedKey

	sendPrefix string
	sent       uint64 // the last counter used
	plain      []byte

	recvPrefix string
	received   uint64
}

func (s *session) sealCounted(dst []byte, prefix string, plain []byte) []byte {
	var counter [counterBytes]byte
	s.sent++
	binary.BigEndian.PutUint64(counter[:], s.sent)
	return s.key.seal(dst, prefix, counter[:], plain)
}

// openCounted refuses a counter that has not grown, and so a replay.
func (s *session) openCounted(dst []byte, prefix string, sealed []byte) ([]byte, error) {
	dst, ok := s.key.open(dst, prefix, sealed)
	if !ok {
		return nil, errors.New("a CURVE box does not open")
	}
	counter := binary.BigEndian.Uint64(sealed)
	if counter <= s.received {
		return nil, errors.New("a CURVE box is repeated or out of order")
	}
	s.received = counter
	return dst, nil
}

// seal appends the MESSAGE that carries a frame.
func (s *session) seal(dst []byte, flags byte, body []byte) []byte {
	if flags&flagCommand != 0 {
		flags = boxedCommand
	}
	plain := append(append(s.plain[:0], flags), body...)
	if cap(plain) <= 2*bufferBytes {
		s.plain = plain
	}
	return s.sealCounted(append(dst, messageCommand...), s.sendPrefix, plain)
}

// open appends the body of the frame that a MESSAGE carries.
func (s *session) open(dst, message []byte) (_ []byte, flags byte, err error) {
	sealed, ok := bytes.CutPrefix(message, []byte(messageCommand))
	if !ok || len(message) < boxOverhead {
		return nil, 0, errors.New("a frame is not a CURVE MESSAGE")
	}
	start := len(dst)
	if dst, err = s.openCounted(dst, s.recvPrefix, sealed); err != nil {
		return nil, 0, err
	}
	if flags = dst[start] & flagMore; dst[start]&boxedCommand != 0 {
		flags |= flagCommand
	}
	return append(dst[:start], dst[start+1:]...), flags, nil
}
