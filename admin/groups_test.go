package admin_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestASeekIsPreviewedAndThenMade(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: brokers})
	fill("sought", 1, 5)
	err := errOf(c.PlanSeek(ctx, "seeker", admin.SeekSpec{}))
	if wantErr(t, err, admin.ErrNotFound); !errors.Is(err, admin.ErrNoOffsets) {
		t.Errorf("a seek without topics gave %v", err)
	}
	spec := admin.SeekSpec{Topics: []string{"sought"}, To: admin.AtOffset(6)}
	wantErr(t, errOf(c.PlanSeek(ctx, "seeker", spec)), admin.ErrInvalid)
	wantErr(t, spec.To.UnmarshalText([]byte("soon")), admin.ErrInvalid)
	wantErr(t, spec.To.UnmarshalText([]byte(" 2 ")), nil)

	moves := []admin.OffsetMove{{Topic: "sought", To: 2}}
	wantValue(c.PlanSeek(ctx, "seeker", spec))(t, moves)
	wantErr(t, errOf(c.Group(ctx, "seeker")), admin.ErrNotFound)
	wantErr(t, c.Seek(ctx, "seeker", []admin.OffsetMove{{Topic: "sought", To: -1}}), admin.ErrInvalid)
	wantErr(t, c.Seek(ctx, "seeker", moves), nil)
	wantValue(c.PlanSeek(ctx, "seeker", admin.SeekSpec{To: admin.AtEnd()}))(t, []admin.OffsetMove{{Topic: "sought", From: new(int64(2)), To: 5}})

	member, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: spec.Topics, Group: "seeker"})
	wantErr(t, err, nil)
	for record, err := range member.Records(ctx) {
		wantValue(record.Offset, err)(t, 2)
		wantErr(t, c.Seek(ctx, "seeker", moves), admin.ErrInUse)
		wantErr(t, c.DeleteGroup(ctx, "seeker"), admin.ErrInUse)
		break
	}
	wantErr(t, member.Close(), nil)
	wantErr(t, c.DeleteQueue(ctx, "seeker"), admin.ErrNotFound)
	wantErr(t, c.DeleteGroup(ctx, "seeker"), nil)
	wantErr(t, c.DeleteGroup(ctx, "seeker"), admin.ErrNotFound)
}

func TestAQueueIsAlteredAndDeleted(t *testing.T) {
	t.Parallel()
	cl := brokertest.Client(t, brokers)
	ctx, c := t.Context(), admin.Wrap(cl)
	wantErr(t, c.Close(), nil) // which leaves cl open
	wantErr(t, c.AlterQueue(ctx, "doomed", admin.Changes{Set: map[string]string{"queue.order": "value"}}), admin.ErrInvalid)
	wantErr(t, c.AlterQueue(ctx, "doomed", admin.Changes{Set: map[string]string{"queue.order": "key"}}), nil)
	settings, err := c.QueueSettings(ctx, "doomed")
	wantValue(settings["queue.order"].Value, err)(t, "key")

	heartbeat := func(epoch int32) {
		req := kmsg.ShareGroupHeartbeatRequest{GroupID: "doomed", MemberID: "w", MemberEpoch: epoch, SubscribedTopicNames: []string{"chores"}}
		resp, err := req.RequestWith(ctx, cl)
		wantErr(t, err, nil)
		wantValue(resp.ErrorCode, nil)(t, 0)
	}
	heartbeat(0)
	wantErr(t, c.DeleteQueue(ctx, "doomed"), admin.ErrInUse)
	heartbeat(-1)
	wantErr(t, c.DeleteQueue(ctx, "doomed"), nil)
	wantErr(t, errOf(c.Queue(ctx, "doomed")), admin.ErrNotFound)
}
