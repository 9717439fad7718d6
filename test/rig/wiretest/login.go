package wiretest

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Login goes through SASL, and returns the broker's refusal, if any.
func (c *Conn) Login(mechanism sasl.Mechanism) error {
	c.t.Helper()
	if code := Ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}).ErrorCode; code != 0 {
		return kerr.ErrorForCode(code)
	}
	session, message, err := mechanism.Authenticate(c.t.Context(), "")
	for done := false; err == nil && !done; {
		resp := Ask[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message})
		if resp.ErrorCode != 0 {
			return kafkaerr.New(kerr.TypedErrorForCode(resp.ErrorCode), "%s", *resp.ErrorMessage)
		}
		done, message, err = session.Challenge(resp.SASLAuthBytes)
	}
	return err
}
