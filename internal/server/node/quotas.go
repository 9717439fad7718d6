package node

import (
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// serveQuotas opens the broker's one ledger, which every way in must charge.
func (n *Node) serveQuotas(mux *wire.Mux) {
	n.quotas = quota.NewLedger(func() *quota.Table { return n.controller.Image().Policy().Quotas })
	mux.Throttle(n.quotas)
}
