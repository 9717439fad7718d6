package access

import (
	"crypto/hmac"
	"encoding/hex"
	"errors"
	"net/netip"
	"strings"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// The console is a client that acts for a browser elsewhere. It starts its client
// id with a voucher: the browser's address, and a keyed hash of that and of the
// user. Only brokers have the key, and a voucher is good for no other user.
const (
	voucherMark   = "raftwood-for="
	voucherDomain = "client on behalf of "
)

var errBadVoucher = errors.New("its client id claims another address, with a proof that is wrong")

// Voucher returns what to put before a client id so that every broker judges the
// client, once it has logged in as who.User, by who.Addr. It fails if a broker
// that ignores vouchers may be in the cluster, and the address may matter.
func (g *Gate) Voucher(who Identity, level formats.Level) (string, error) {
	p := g.policy()
	if who.User != Admin && p.indexed().namesHosts(who.principal(), g.required) {
		if err := kafkaerr.RequireLevel(level, formats.Level2, "the console, for a user whose ACLs name hosts,"); err != nil {
			return "", err
		}
	}
	if p.Secret == nil { // so there has never been an ACL
		return "", nil
	}
	return voucherMark + who.Addr.String() + "," + p.proof(who) + ";", nil
}

func (p *Policy) proof(who Identity) string {
	return hex.EncodeToString(SHA256.sign(p.Secret, voucherDomain+who.Addr.String()+" "+who.User))
}

// CutVoucher splits a client id. The voucher is empty if there is none.
func CutVoucher(clientID string) (voucher, name string) {
	rest, vouched := strings.CutPrefix(clientID, voucherMark)
	if !vouched {
		return "", clientID
	}
	voucher, name, _ = strings.Cut(rest, ";")
	return voucher, name
}

// Redeem returns the client's rights at the address of a voucher from [CutVoucher].
func (r *Rights) Redeem(voucher string) (*Rights, error) {
	host, proof, _ := strings.Cut(voucher, ",")
	addr, err := netip.ParseAddr(host)
	p, who := r.gate.policy(), Identity{r.User, addr}
	if err != nil || p.Secret == nil || !hmac.Equal([]byte(proof), []byte(p.proof(who))) {
		return nil, errBadVoucher
	}
	return &Rights{Identity: who, gate: r.gate, passwords: r.passwords, token: r.token}, nil
}
