package node

import (
	"net/netip"
	"testing"
)

func TestWhereTheAPIIsServed(t *testing.T) {
	const loopback, inner, outer, everywhere = "127.0.0.1", "192.0.2.1", "198.51.100.1", "0.0.0.0"
	for _, c := range []struct {
		mode           string
		login          bool
		clients, asked string
		served         bool
	}{
		{"", false, loopback, loopback, true},
		{"auto", false, everywhere, inner, false},
		{"auto", true, everywhere, outer, true},
		{"auto", true, inner, inner, true},
		{"auto", true, inner, outer, false},
		{"ON", false, loopback, outer, true},
		{"off", true, loopback, loopback, false},
	} {
		refuse, err := apiRule(c.mode, c.login, netip.MustParseAddr(c.clients))
		if served := refuse == nil || refuse(netip.MustParseAddr(c.asked)) == nil; err != nil || served != c.served {
			t.Errorf("%+v: served is %v: %v", c, served, err)
		}
	}
}
