package access

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/xdg-go/scram"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Mechanism is a SCRAM mechanism, by its number in Kafka's protocol.
type Mechanism int8

// The mechanisms.
const (
	SHA256 Mechanism = 1
	SHA512 Mechanism = 2
)

// Mechanisms lists them all. Callers must not change it.
var Mechanisms = []Mechanism{SHA256, SHA512}

const (
	// Kafka's bounds. The upper one also bounds what a PLAIN login costs.
	minIterations = 4096
	maxIterations = 16384
	maxSaltBytes  = 256

	// How Raftwood itself salts a password.
	usualIterations = 8192
	saltBytes       = 32

	minPasswordBytes = 8
	// MaxPasswordBytes limits a password that Raftwood is to salt.
	MaxPasswordBytes = 1024
)

// String is the name in SASL.
func (m Mechanism) String() string {
	switch m {
	case SHA256:
		return "SCRAM-SHA-256"
	case SHA512:
		return "SCRAM-SHA-512"
	}
	return fmt.Sprint("mechanism ", int8(m))
}

func (m Mechanism) hash() scram.HashGeneratorFcn {
	if m == SHA256 {
		return scram.SHA256
	}
	return scram.SHA512
}

// Check refuses an unknown mechanism.
func (m Mechanism) Check() error {
	if m != SHA256 && m != SHA512 {
		return kafkaerr.New(kerr.UnsupportedSaslMechanism, "%v is neither %v nor %v", m, SHA256, SHA512)
	}
	return nil
}

// Credential can verify a login, but is not enough to make one.
type Credential struct {
	Iterations int    `json:"iterations"`
	Salt       []byte `json:"salt"`
	StoredKey  []byte `json:"storedKey"`
	ServerKey  []byte `json:"serverKey"`
}

// CheckPassword refuses a password that is weak, or that some client could not
// send. Its error does not quote it.
func CheckPassword(password string) error {
	if len(password) < minPasswordBytes || len(password) > MaxPasswordBytes || !utf8.ValidString(password) || strings.ContainsAny(password, "\x00\r\n") {
		return fmt.Errorf("a password is one line of %d to %d bytes of UTF-8", minPasswordBytes, MaxPasswordBytes)
	}
	return nil
}

// CheckUser refuses a name under which no password can be stored.
func CheckUser(name string) error {
	switch {
	case name == Admin:
		return unacceptable("the password of %s is not stored: each broker is given it at start", Admin)
	case !isUserName(name):
		return unacceptable(userNameRule)
	}
	return nil
}

// saltAnew returns a new salt, and the password as salted with it.
func (m Mechanism) saltAnew(password string) (salt, salted []byte) {
	salt = randomBytes(saltBytes)
	return salt, m.salted(password, salt, usualIterations)
}

// salted takes the password's bytes as they are, without SASLprep, as Kafka does.
func (m Mechanism) salted(password string, salt []byte, iterations int) []byte {
	key, err := pbkdf2.Key(m.hash(), password, salt, iterations, m.hash()().Size())
	if err != nil {
		return randomBytes(m.hash()().Size()) // FIPS mode refuses short salts, and then nothing may match
	}
	return key
}

// NewCredential derives the keys of RFC 5802 from a salted password.
func NewCredential(m Mechanism, iterations int, salt, salted []byte) (Credential, error) {
	if err := m.Check(); err != nil {
		return Credential{}, err
	}
	switch size := m.hash()().Size(); {
	case iterations < minIterations || iterations > maxIterations:
		return Credential{}, unacceptable("a password is salted in %d to %d iterations, not %d", minIterations, maxIterations, iterations)
	case len(salt) == 0 || len(salt) > maxSaltBytes:
		return Credential{}, unacceptable("a salt has 1 to %d bytes, not %d", maxSaltBytes, len(salt))
	case len(salted) != size:
		return Credential{}, unacceptable("a password salted for %v has %d bytes, not %d", m, size, len(salted))
	}
	return m.credential(iterations, salt, salted), nil
}

func (m Mechanism) credential(iterations int, salt, salted []byte) Credential {
	return Credential{Iterations: iterations, Salt: salt, StoredKey: m.digest(m.sign(salted, "Client Key")), ServerKey: m.sign(salted, "Server Key")}
}

func (m Mechanism) digest(data []byte) []byte {
	h := m.hash()()
	h.Write(data)
	return h.Sum(nil)
}

func (m Mechanism) sign(key []byte, text string) []byte {
	mac := hmac.New(m.hash(), key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func (c Credential) fits(m Mechanism, password string) bool {
	return c.same(m.credential(c.Iterations, c.Salt, m.salted(password, c.Salt, c.Iterations)))
}

func (c Credential) same(other Credential) bool { return hmac.Equal(c.StoredKey, other.StoredKey) }

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func unacceptable(format string, args ...any) error {
	return kafkaerr.New(kerr.UnacceptableCredential, format, args...)
}
