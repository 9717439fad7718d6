package admin_test

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/producer"
)

func TestOnlyAPendingRecordIsCancelled(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: brokers})
	fill("postponed", 1, 0)
	wantErr(t, c.CancelPending(ctx, "postponed", "0:0"), admin.ErrNotFound)
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "postponed"})
	wantErr(t, err, nil)
	defer p.Close()
	for range 2 {
		wantErr(t, errOf(p.Send(ctx, producer.Message{Delay: time.Hour})), nil)
	}

	wantErr(t, c.CancelPending(ctx, "postponed", "0"), admin.ErrInvalid)
	wantErr(t, c.CancelPending(ctx, "postponed", "0:99"), admin.ErrNotFound)
	wantErr(t, c.CancelPending(ctx, "postponed", "1:0"), admin.ErrNotFound)
	wantErr(t, c.CancelPending(ctx, "postponed", "0:0"), nil)
	wantErr(t, c.CancelPending(ctx, "postponed", "0:0"), nil) // as after a lost answer
	page, err := c.Pending(ctx, "postponed", "", 10)
	wantValue(len(page.Records), err)(t, 1)
	wantValue(page.Records[0].ID, nil)(t, "0:1")
}
