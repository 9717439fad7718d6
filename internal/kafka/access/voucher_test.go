package access

import (
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/base/formats"
)

func TestAVoucherHoldsForOneUserAddressAndCluster(t *testing.T) {
	near := allowance("u", Read, Topic, "t").from("10.0.0.0/8")
	gate := gateWith(t, true, near)
	prefix, err := gate.Voucher(Identify("u", "::ffff:10.0.0.1"), formats.Level2)
	voucher, name := CutVoucher(prefix + "console")
	if err != nil || name != "console" {
		t.Fatalf("got %q, %v", name, err)
	}
	own := gate.Rights(Identify("u", "192.0.2.1"))
	if there, err := own.Redeem(voucher); err != nil || !there.Allows(Read, Topic, "t") || own.Allows(Read, Topic, "t") {
		t.Errorf("the voucher does not move the client: %v", err)
	}
	for what, c := range map[string]struct {
		rights  *Rights
		voucher string
	}{
		"another address": {own, strings.Replace(voucher, "10.0.0.1", "10.0.0.2", 1)},
		"no proof":        {own, "10.0.0.1,"},
		"another user":    {gate.Rights(Identify("v", "192.0.2.1")), voucher},
		"another cluster": {gateWith(t, true, near).Rights(own.Identity), voucher},
		"no secret":       {NewGate(Config{}).Rights(own.Identity), "10.0.0.1," + new(Policy).proof(Identify("u", "10.0.0.1"))},
	} {
		if _, err := c.rights.Redeem(c.voucher); err == nil {
			t.Errorf("it is taken with %s", what)
		}
	}
}

func TestNobodyIsVouchedForWhileABrokerMightMisjudge(t *testing.T) {
	for _, c := range []struct {
		required bool
		acl      ACL
		user     string
		refused  bool
	}{
		{true, allowance("u", Read, Topic, "t").from("10.0.0.1"), "u", true},
		{true, denial("CN=u,O=y", Read, Topic, "t").from("10.0.0.1"), "u", true},
		{true, denial(Any, Read, Topic, "t").from("10.0.0.1"), "u", true},
		{true, denial(Any, Read, Topic, "t").from("10.0.0.1"), Admin, false},
		{true, denial("v", Read, Topic, "t").from("10.0.0.1"), "u", false},
		{true, denial("u", Read, Topic, "t"), "u", false},
		{false, denial(Anonymous, Read, Topic, "t").from("10.0.0.1"), "", true},
		{false, allowance(Any, Read, Topic, "t").from("10.0.0.1"), "", false},
	} {
		if _, err := gateWith(t, c.required, c.acl).Voucher(Identify(c.user, "::1"), formats.Level1); (err != nil) != c.refused {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
