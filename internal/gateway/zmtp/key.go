package zmtp

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"

	"golang.org/x/crypto/curve25519"
)

const (
	keyBytes = 32

	// KeyChars is the length of a key as text.
	KeyChars = keyBytes / 4 * 5

	// z85 is the alphabet of RFC 32, which writes four bytes as five digits.
	z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
)

// Key is a public or a secret key of CURVE.
type Key [keyBytes]byte

// NewSecret returns a random secret key.
func NewSecret() (secret Key) {
	rand.Read(secret[:])
	return secret
}

// Public returns the public key of a secret one.
func (k Key) Public() Key {
	public, _ := curve25519.X25519(k[:], curve25519.Basepoint) // no scalar fails with the base point
	return Key(public)
}

// Z85 returns the key as ZeroMQ's libraries write it.
func (k Key) Z85() string {
	var text [KeyChars]byte
	for group := range keyBytes / 4 {
		n := binary.BigEndian.Uint32(k[4*group:])
		for digit := 4; digit >= 0; digit-- {
			text[5*group+digit], n = z85[n%85], n/85
		}
	}
	return string(text[:])
}

// ParseKey undoes Z85. Its errors do not quote the text, which may be a secret.
func ParseKey(text string) (k Key, err error) {
	if len(text) != KeyChars {
		return Key{}, fmt.Errorf("a key has %d characters, not %d", KeyChars, len(text))
	}
	for group := range keyBytes / 4 {
		var n uint64
		for i := 5 * group; i < 5*group+5; i++ {
			digit := strings.IndexByte(z85, text[i])
			if digit < 0 {
				return Key{}, fmt.Errorf("character %d of the key is not in the Z85 alphabet", i+1)
			}
			n = n*85 + uint64(digit)
		}
		if n > math.MaxUint32 {
			return Key{}, errors.New("the key is not valid Z85")
		}
		binary.BigEndian.PutUint32(k[4*group:], uint32(n))
	}
	return k, nil
}
