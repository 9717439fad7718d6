package release

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	soonTopic  = "soon"  // its records were released before the fixture was made
	laterTopic = "later" // its records are pending, or cancelled
)

type delays struct {
	Due       int64 // of all that is pending, in Unix ms
	Pending   []staged
	Cancelled int64
}

type staged struct {
	Offset int64
	Key    string
}

func header(key string, value any) kgo.RecordHeader {
	return kgo.RecordHeader{Key: key, Value: fmt.Append(nil, value)}
}

func (c *cluster) stage(target, key string, h kgo.RecordHeader) staged {
	r := newRecord(delaymsg.Staging(target), 0, key, "delayed")
	r.Headers = []kgo.RecordHeader{h}
	c.produce(c.raw, r)
	return staged{r.Offset, key}
}

// noteRelease states the record that s becomes.
func (want *contents) noteRelease(target string, s staged, due int64) {
	r := newRecord(target, 0, s.Key, "delayed")
	r.Offset = int64(len(want.Topics[target].Partitions[0].Records))
	r.Headers = []kgo.RecordHeader{header(delaymsg.DeliverAt, due), header(delaymsg.StagedOffset, s.Offset)}
	want.note(r, false)
}

func (c *cluster) askDelays(target string, list *delaymsg.ListQuery) *delaymsg.Response {
	resp, err := client.AskDelays(c.ctx, c.own, delaymsg.Request{Topic: delaymsg.Staging(target), List: list})
	must(c.t, err)
	return resp
}

func (c *cluster) awaitDelays(target string, want delaymsg.Stats) {
	wait.For(c.t, fmt.Sprintf("the delays of %s to be %+v", target, want), func() bool { return c.askDelays(target, nil).Stats == want })
}

func (c *cluster) writeDelays(want *contents, round int) {
	d := &want.Delays
	d.Due = want.Written.Add(delaymsg.MaxDelay - time.Hour).UnixMilli()
	d.Pending = append(d.Pending, c.stage(laterTopic, fmt.Sprint("pending ", round), header(delaymsg.DeliverAt, d.Due)))
	cancelled := c.stage(laterTopic, fmt.Sprint("cancelled ", round), header(delaymsg.DeliverAt, d.Due))
	c.stage(laterTopic, "cancel", header(delaymsg.Cancel, cancelled.Offset))
	d.Cancelled++

	want.noteRelease(soonTopic, c.stage(soonTopic, fmt.Sprint("released ", round), header(delaymsg.DeliverAt, 0)), 0)
	c.awaitDelays(soonTopic, delaymsg.Stats{Released: int64(round + 1)})
}

func (c *cluster) checkDelays(want *contents) {
	c.awaitDelays(soonTopic, delaymsg.Stats{Released: int64(len(want.Topics[soonTopic].Partitions[0].Records))})
	c.checkPending(want)
}

// checkPending adds the pending records to want once their ten years are over.
func (c *cluster) checkPending(want *contents) {
	d := want.Delays
	if time.Now().UnixMilli() >= d.Due {
		c.awaitDelays(laterTopic, delaymsg.Stats{Released: int64(len(d.Pending)), Cancelled: d.Cancelled})
		for _, s := range d.Pending {
			want.noteRelease(laterTopic, s, d.Due)
		}
		return
	}
	c.awaitDelays(laterTopic, delaymsg.Stats{Pending: int64(len(d.Pending)), Cancelled: d.Cancelled, NextDue: d.Due})
	var listed []staged
	for _, p := range c.askDelays(laterTopic, &delaymsg.ListQuery{AfterDue: math.MinInt64, Limit: delaymsg.MaxListed}).Pending {
		listed = append(listed, staged{p.Offset, string(p.Key)})
		same(c.t, "a due time", p.Due, d.Due)
	}
	same(c.t, "the pending records", listed, d.Pending)
}
