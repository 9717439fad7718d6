//go:build interop

package interop

import (
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestJavaCompletesWhatTheSDKPrepared(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()
	brokertest.CreateTopic(t, addrs, "ledger", 1, nil)
	var token string
	for _, id := range []string{"terminated", "kept"} {
		p, err := producer.NewTransactional(t.Context(), producer.TransactionConfig{Config: producer.Config{Brokers: addrs}, TransactionalID: id, TwoPhase: true})
		must(t, err)
		must(t, p.Complete(t.Context(), ""))
		token, err = p.Prepare(t.Context(), func(tx *producer.Transaction) error {
			return tx.Send(producer.Message{Topic: "ledger", Value: []byte(id)})
		})
		must(t, err)
		must(t, p.Close())
	}
	r, err := startLauncher(t).call("", "TwoPhase", addrs[0], token)
	must(t, err)
	if r.Status != 0 {
		t.Fatal(r.Stdout, r.Stderr)
	}
}
