package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// listGroups returns by name the groups of the given types, or else of all. The
// list is [ErrIncomplete] while a broker or a shard does not answer.
func listGroups(ctx context.Context, cl *kgo.Client, types ...string) ([]kadm.ListedGroup, error) {
	listed, err := gather(ctx, cl, "groups", func(ctx context.Context, broker int32) (map[string]kadm.ListedGroup, error) {
		resp, err := (&kmsg.ListGroupsRequest{TypesFilter: types}).RequestWith(ctx, cl.Broker(int(broker)))
		if err != nil {
			return nil, err
		}
		found := kadm.ListedGroups{}
		for _, g := range resp.Groups {
			found[g.Group] = kadm.ListedGroup{Coordinator: broker, Group: g.Group, ProtocolType: g.ProtocolType, State: g.GroupState}
		}
		return found, kerr.ErrorForCode(resp.ErrorCode)
	})
	return kadm.ListedGroups(listed).Sorted(), err
}

// gather joins what each broker lists as its own, and waits out an election.
// kadm would drop all that a broker lists beside an error.
func gather[T any](ctx context.Context, cl *kgo.Client, what string, list func(context.Context, int32) (map[string]T, error)) (all map[string]T, err error) {
	all = map[string]T{}
	err = inspect.WhileElecting(ctx, mayPass, func() error {
		cluster, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, cl)
		if err != nil {
			return inspect.Refusal("cannot list "+what, err, "")
		}
		found, errs := make([]map[string]T, len(cluster.Brokers)), make([]error, len(cluster.Brokers))
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		var asking sync.WaitGroup
		for i, b := range cluster.Brokers {
			asking.Go(func() {
				found[i], errs[i] = list(ctx, b.NodeID)
				errs[i] = whyUnlisted(what, b.NodeID, errs[i])
			})
		}
		asking.Wait()
		if err = cmp.Or(errs...); err == nil {
			clear(all) // of what earlier tries found
		}
		for _, part := range found {
			maps.Copy(all, part)
		}
		return inspect.Incomplete(err)
	})
	return all, err
}

// mayPass reports whether an election could be what left a report incomplete.
func mayPass(err error) bool { return inspect.IsIncomplete(err) && !client.Denied(err) }

func whyUnlisted(what string, broker int32, err error) error {
	if errors.Is(err, kerr.CoordinatorLoadInProgress) {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "some %s may be missing, since a shard of them has no leader; are brokers down?", what)
	}
	return inspect.Refusal(fmt.Sprintf("broker %d did not list its %s", broker, what), err, "")
}
