package zmtp

import (
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"
)

func TestWrongCredentialsAreRefused(t *testing.T) {
	server := serverSecret.Public()
	for _, c := range []struct {
		mechanism string
		client    Security
		cause     string
		told      bool
	}{
		{"PLAIN", PlainClient("ann", "sesam"), `wrong password for "ann"`, true},
		{"PLAIN", PlainClient("bob", "sesame"), `unknown user or wrong password for "bob"`, true},
		{"PLAIN", PlainClient("", ""), "unknown user", true},
		{"PLAIN", nil, `uses the security "NULL"`, false},
		{"CURVE", nil, `uses the security "NULL"`, false},
		{"CURVE", CurveClient(NewSecret(), server), "is not allowed", true},
		{"CURVE", &curveClient{clientSecret.Public(), NewSecret(), server}, "does not hold the secret", true},
		{"CURVE", CurveClient(clientSecret, NewSecret().Public()), "wrong public key for this server", false},
	} {
		s := startEcho(t, anyPort, ServerConfig{Config: Config{Security: mechanisms[c.mechanism].server}})
		_, err := Dial(t.Context(), s.Endpoint(), Config{Type: zmq4.Pair, Security: c.client})
		if err == nil || errors.Is(err, ErrDenied) != c.told {
			t.Fatalf("%s: the client got %v", c.cause, err)
		}
		wantError(t, <-s.dropped, c.cause)
	}
}

func TestCurveRefusesAlteredFrames(t *testing.T) {
	m := mechanisms["CURVE"]
	s := startEcho(t, anyPort, ServerConfig{Config: Config{Security: m.server}})
	for cause, alter := range map[string]func(sealed []byte) []byte{
		"does not open":       func(b []byte) []byte { b[len(b)-1] ^= 1; return b },
		"repeated":            func(b []byte) []byte { return append(b, b...) },
		"not a CURVE MESSAGE": func([]byte) []byte { return []byte(frame(0, "in the clear")) },
	} {
		c := s.dial(t, m.client)
		must(t, c.Queue([]byte("a secret")))
		if strings.Contains(string(c.out), "secret") {
			t.Fatal("the frame is not encrypted")
		}
		c.out = alter(c.out)
		must(t, c.Flush())
		wantError(t, <-s.dropped, cause)
	}

	s.raw(t, greeting("CURVE")+frame(flagCommand, "\x05HELLO"+curveVersion+strings.Repeat("\x00", helloBytes-2)))
	wantError(t, <-s.dropped, "not a usable public key")
}

func TestKeysAsText(t *testing.T) {
	// The client's test keys in libzmq's manual page, zmq_curve(7).
	const secretText, publicText = "D:)Q[IlAW!ahhC2ac:9*A}h:p?([4%wOTJ%JR%cs", "Yne@$w-vo<fVvi]a<NY6T1ed:M$fCG*[IaLV{hID"
	secret, err := ParseKey(secretText)
	must(t, err)
	if got := hex.EncodeToString(secret[:4]); got != "7bb864b4" || secret.Z85() != secretText || secret.Public().Z85() != publicText {
		t.Fatalf("got %s, %s and %s", got, secret.Z85(), secret.Public().Z85())
	}
	for text, cause := range map[string]string{
		publicText[1:]: "not 39", "~" + publicText[1:]: "character 1", "#" + publicText[1:]: "not valid Z85",
	} {
		_, err := ParseKey(text)
		wantError(t, err, cause)
	}
}
