package queue

import (
	"testing"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
)

// survives checks that a message has exactly the given JSON fields, in that order.
func survives(t *testing.T, text string, message any) {
	t.Helper()
	stored := "\x01" + text
	must(t, store.DecodeExactly([]byte(stored), message))
	if again := store.Encode(message); string(again) != stored {
		t.Errorf("%s came back as %s", text, again[1:])
	}
}

func exchanges[Request, Reply any](t *testing.T, m rpc.Method[Request, Reply], name, request, reply string) {
	t.Helper()
	if m.Name != name {
		t.Errorf("%s is now called %s", name, m.Name)
	}
	survives(t, request, new(Request))
	survives(t, `{"value":`+reply+`}`, m.Envelope(new(Reply), new(rpc.Status)))
	survives(t, `{"value":`+reply+`,"code":16,"message":"no"}`, m.Envelope(new(Reply), new(rpc.Status)))
}

// Brokers of other releases send and store these bytes, whatever the fields are called in Go.
func TestMessagesKeepTheirJSONNames(t *testing.T) {
	const (
		id        = `[1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]`
		partition = `{"topic":` + id + `,"index":1,"raft":2}`
		seek      = `"partition":` + partition + `,"start":3`
		change    = `"runs":[{"f":1,"l":2,"d":true,"a":3,"t":4,"c":5}],"dead":1,"lost":2,` +
			`"letters":[{"offset":1,"attempts":2,"rejected":true,"to":{"topic":"d","partition":3}}],"posted":3`
		inherited = `"inherited":{"born":1,"through":2}`
		from      = `"group":"cQ==","raft":2,"born":3`
	)
	exchanges(t, commandRPC, "queue.command",
		`{"group":"cQ==","life":1,"open":{`+seek+`,"epoch":4,"ifExists":true},"write":{"raft":1,"token":2,"number":3,`+change+
			`},"seek":[{`+seek+`}],"forget":[1],"drop":true,"seen":0,"leap":5}`,
		`{"partition":`+partition+`,"born":1,`+inherited+`,"token":2,"epoch":3,"writes":4,"used":5,"start":6,`+change+`}`)
	exchanges(t, commandRPC, "queue.command", `{"group":"cQ==","life":1}`, `null`)
	exchanges(t, summaryRPC, "queue.summary", `{"group":"cQ==","life":1}`,
		`[{"Partition":`+partition+`,"Epoch":1,"Start":2,"Done":3,"Retrying":4,"Dead":5,"Owed":6,"Lost":7,"LettersBack":8,"Born":9,"Used":10}]`)
	exchanges(t, storedIncarnationRPC, "queue.kept", `"cQ=="`, `1`)
	exchanges(t, incarnationRPC, "queue.life", `"cQ=="`, `1`)
	exchanges(t, fencedRPC, "queue.vouch", `{"group":"cQ==","claims":[{"Raft":1,"Token":2}]}`, `[0]`)
	exchanges(t, goneRPC, "queue.gone", `{`+from+`}`, `true`)
	exchanges(t, holdsRPC, "queue.holds", `{"shard":1,"topic":`+id+`}`, `[{"group":"cQ==","partitions":{"0":{"s":1,"n":2}}}]`)
	exchanges(t, inspectRPC, "queue.inspect",
		`{"group":"cQ==","partition":{"Topic":`+id+`,"Index":1},"start":true,"origin":{"earliest":true,"ago":1,"committed":true}}`,
		`{"Start":1,"End":2,"Locked":3,"Expired":4,"Origin":5}`)
	exchanges(t, publishRPC, "queue.post", `{"to":{"Topic":`+id+`,"Index":1},`+from+`,"first":4,"records":"AA==",`+inherited+`}`, `5`)
	survives(t, `{`+from+`,"last":4}`, new(dedupCursor))

	var restored store.Store
	snapshot := "\x01" + `[{"name":"cQ==","life":1,"states":{"2":{"partition":` + partition + `,"born":1,"token":2,"epoch":3,"start":4}}}]`
	must(t, restored.Restore([]byte(snapshot)))
	if again := restored.Freeze()(); string(again) != snapshot {
		t.Errorf("a snapshot came back as %s", again[1:])
	}
}
