package release

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// group has offsets, or else one static member that holds all of "trimmed".
type group struct {
	Type     string
	Offsets  map[string]string `json:",omitempty"` // by partition, with the metadata
	Instance string            `json:",omitempty"`
}

func (c *cluster) writeGroups(want *contents, round int) {
	// Only the request's older versions can ask for offsets that never expire.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 4)
	cl := c.client(kgo.MaxVersions(versions))
	commit := func(name string, partition int32, offset int64) {
		req, metadata := kmsg.NewPtrOffsetCommitRequest(), fmt.Sprint("round ", round)
		req.Group, req.RetentionTimeMillis = name, math.MaxInt64
		req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "codecs", Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, Metadata: &metadata},
		}}}
		resp, err := req.RequestWith(c.ctx, cl)
		must(c.t, err)
		must(c.t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
		want.Groups[name] = cmp.Or(want.Groups[name], &group{Type: "classic", Offsets: map[string]string{}})
		want.Groups[name].Offsets[fmt.Sprint("codecs-", partition)] = fmt.Sprint(offset, " ", metadata)
	}
	commit("billing", 0, int64(round+1))
	commit("billing", int32(round+1), 2)
	commit("deleted", 0, 1)
	_, err := c.admin.DeleteGroup(c.ctx, "deleted")
	must(c.t, err)
	delete(want.Groups, "deleted")

	// A static member stays when its client closes. Its session starts anew at each opening.
	for kind, protocol := range map[string]kgo.Opt{"classic": kgo.SessionTimeout(time.Hour), "consumer": kgo.ServerSideBalancer()} {
		name := fmt.Sprint(kind, "-", round)
		member := c.client(protocol, kgo.ConsumerGroup(name), kgo.InstanceID("pod-"+name), kgo.ConsumeTopics("trimmed"), kgo.DisableAutoCommit())
		must(c.t, member.PollFetches(c.ctx).Err())
		member.Close()
		want.Groups[name] = &group{Type: kind, Instance: "pod-" + name}
	}
}

func (c *cluster) checkGroups(want *contents) {
	got := map[string]*group{}
	for _, shard := range c.raw.RequestSharded(c.ctx, &kmsg.ListGroupsRequest{TypesFilter: []string{"classic", "consumer"}}) {
		must(c.t, shard.Err)
		for _, g := range shard.Resp.(*kmsg.ListGroupsResponse).Groups {
			got[g.Group] = &group{Type: g.GroupType}
		}
	}
	same(c.t, "the groups", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want.Groups)))
	for name, g := range got {
		offsets, err := c.admin.FetchOffsets(c.ctx, name)
		must(c.t, cmp.Or(err, offsets.Error()))
		if len(offsets) > 0 {
			g.Offsets = map[string]string{}
		}
		offsets.Each(func(o kadm.OffsetResponse) {
			g.Offsets[fmt.Sprint(o.Topic, "-", o.Partition)] = fmt.Sprint(o.At, " ", o.Metadata)
		})
		g.Instance = c.holder(name, g.Type)
		same(c.t, "group "+name, g, want.Groups[name])
	}
}

// holder returns the instance id of the member that "trimmed" is assigned to.
func (c *cluster) holder(name, kind string) string {
	if kind == "consumer" {
		described, err := c.admin.DescribeConsumerGroups(c.ctx, name)
		must(c.t, cmp.Or(err, described.Error()))
		for _, m := range described[name].Members {
			if m.Assignment.Lookup("trimmed", 0) {
				return *m.InstanceID
			}
		}
		return ""
	}
	described, err := c.admin.DescribeGroups(c.ctx, name)
	must(c.t, cmp.Or(err, described.Error()))
	if g := described[name]; g.AssignedPartitions().Lookup("trimmed", 0) {
		return *g.Members[0].InstanceID
	}
	return ""
}
