package access

import (
	"crypto/subtle"
	"encoding/base64"
	"strings"
)

// opening is the first half of a SCRAM exchange.
type opening struct {
	mechanism                Mechanism
	credential               Credential
	clientFirst, serverFirst string
}

// finishRepeatedNonce checks the last message of librdkafka before 2.6.1, which
// puts its own nonce in front of the whole one again, and so breaks RFC 5802. Its
// proof still covers the broker's nonce, so it cannot be replayed.
func (o opening) finishRepeatedNonce(clientFinal string) (serverFinal string, ok bool) {
	bare, unbound := strings.CutPrefix(o.clientFirst, "n,,")
	_, clientNonce, _ := strings.Cut(bare, ",r=")
	wholeNonce, _, _ := strings.Cut(strings.TrimPrefix(o.serverFirst, "r="), ",")
	withoutProof := "c=biws,r=" + clientNonce + wholeNonce
	encoded, repeats := strings.CutPrefix(clientFinal, withoutProof+",p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	if !unbound || !repeats || err != nil || len(proof) != len(o.credential.StoredKey) {
		return "", false
	}
	m, signed := o.mechanism, bare+","+o.serverFirst+","+withoutProof
	clientKey := m.sign(o.credential.StoredKey, signed)
	subtle.XORBytes(clientKey, clientKey, proof)
	if !o.credential.same(Credential{StoredKey: m.digest(clientKey)}) {
		return "", false
	}
	return "v=" + base64.StdEncoding.EncodeToString(m.sign(o.credential.ServerKey, signed)), true
}
