package recovery

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// survey is the combined state of the surviving brokers.
type survey struct {
	lost, survivors []int32
	// begun says that a survivor has fenced a broker, and that the recovery has not finished.
	begun bool
	// image is the result of replaying the most complete replica of the controller.
	image  *controller.Image
	quorum finding
}

// finding is the state of one group.
type finding struct {
	replication.Assessment
	replicaStates replication.ReplicaStates
}

// partition is one that has a lost broker, or had one until the recovery began.
type partition struct {
	topic *controller.Topic
	index int32
	controller.Partition
	finding
}

func refuse(format string, args ...any) error {
	return kafkaerr.New(kerr.InvalidRequest, format, args...)
}

// survey fails unless every named broker is down and every other broker is up. A broker that is
// down but not lost may have the most complete replica.
func (r *Recoverer) survey(ctx context.Context, named []int32) (*survey, error) {
	if err := kafkaerr.RequireLevel(r.host.FeatureLevel(), formats.Level2, "a recovery"); err != nil {
		return nil, err
	}
	s := &survey{lost: slices.Compact(slices.Sorted(slices.Values(named)))}
	s.survivors = without(slices.Sorted(maps.Keys(r.host.Members().Addrs)), s.lost)
	if len(named) == 0 {
		return nil, refuse("no broker is named as lost")
	} else if slices.Contains(named, r.host.ID()) {
		return nil, errRunning(r.host.ID())
	} else if down := without(s.survivors, r.host.Answering(ctx, s.survivors)); len(down) > 0 {
		return nil, errDown(down[0])
	}
	views, err := ask(ctx, r.host, s.survivors, viewCall, same(s.lost))
	if err != nil {
		return nil, err
	}
	var members, removed []int32
	for _, w := range views {
		if len(w.Running) > 0 {
			return nil, errRunning(w.Running[0])
		}
		members, removed = slices.AppendSeq(members, maps.Keys(w.Members.Addrs)), append(removed, w.Members.Removed...)
	}
	if err := r.findImage(ctx, s); err != nil {
		return nil, err
	}
	for _, b := range s.image.Brokers() {
		members = append(members, b.ID)
	}
	if fenced := without(removed, s.image.Removed()); len(fenced) > 0 {
		s.begun, s.lost = true, append(s.lost, fenced...)
	}
	if unknown := without(s.lost, slices.Concat(members, removed)); len(unknown) > 0 {
		return nil, kafkaerr.New(kerr.BrokerIDNotRegistered, "broker %d is not in the cluster", unknown[0])
	}
	if unheard := without(members, slices.Concat(s.survivors, s.lost, removed)); len(unheard) > 0 {
		return nil, errDown(unheard[0])
	}
	s.lost = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.lost, s.image.Recovering()))))
	s.begun = s.begun || len(s.image.Recovering()) > 0
	if s.survivors = without(s.survivors, s.lost); !slices.ContainsFunc(s.image.Brokers(), func(b controller.Broker) bool { return !slices.Contains(s.lost, b.ID) }) {
		return nil, refuse("the surviving copies of the controller are older than every surviving broker")
	}
	return s, nil
}

func errRunning(broker int32) error {
	return refuse("broker %d is running; if its data is lost all the same, stop it first", broker)
}

func errDown(broker int32) error {
	return refuse("broker %d is down, and may hold what the others lack: start it, or name it as lost too", broker)
}

func (r *Recoverer) findImage(ctx context.Context, s *survey) error {
	group := r.controller.Image().Quorum().Group
	held, err := r.replicaStates(ctx, s.survivors, []replication.GroupID{group}, false)
	if err != nil {
		return err
	}
	if s.quorum = r.assess(held, group, s.survivors); s.quorum.Best < 0 {
		return refuse("no survivor has a copy of the controller, so nothing says which topics there are")
	}
	exported, err := ask(ctx, r.host, []int32{s.quorum.Best}, imageCall, same(struct{}{}))
	if err == nil {
		s.image, err = controller.ImportImage(exported[s.quorum.Best])
	}
	return err
}

// statesByBroker holds the state of each survivor's replica of each group.
type statesByBroker = map[int32]map[replication.GroupID]replication.ReplicaState

func (r *Recoverer) replicaStates(ctx context.Context, survivors []int32, groups []replication.GroupID, fromDisk bool) (statesByBroker, error) {
	return ask(ctx, r.host, survivors, statesCall, same(statesRequest{groups, fromDisk}))
}

// assess decides what becomes of a group, from the replicas on its surviving holders.
func (r *Recoverer) assess(held statesByBroker, group replication.GroupID, holders []int32) finding {
	f := finding{replicaStates: replication.ReplicaStates{}}
	for _, broker := range holders {
		f.replicaStates[broker] = held[broker][group]
	}
	f.Assessment = f.replicaStates.Assess()
	// Replicas are seen at different moments, which can make a group that is growing look stuck.
	if _, led := r.host.Leader(group); led && f.Best >= 0 && len(without(f.replicaStates[f.Best].Voters, holders)) == 0 {
		f.Stuck, f.Lossy = false, false
	}
	return f
}

// affected returns the partitions of img that the loss touches.
func (r *Recoverer) affected(ctx context.Context, s *survey, img *controller.Image, fromDisk bool) (all []partition, err error) {
	var groups []replication.GroupID
	for _, t := range img.Topics() {
		for i, p := range t.Partitions {
			if p.Recovering || slices.ContainsFunc(s.lost, p.Holds) {
				all, groups = append(all, partition{topic: t, index: int32(i), Partition: p}), append(groups, p.Group)
			}
		}
	}
	held, err := r.replicaStates(ctx, s.survivors, groups, fromDisk)
	for i, p := range all {
		// A replica on a broker that the image does not list is a stray or awaits deletion, and is
		// never recovered from.
		holders := slices.DeleteFunc(slices.Clone(s.survivors), func(broker int32) bool { return !p.Holds(broker) })
		all[i].finding = r.assess(held, p.Group, holders)
	}
	return all, err
}

// strays returns each survivor's replicas that the image does not assign to it. They belong to
// topics or moves that only the lost brokers knew of, and would otherwise be deleted as orphans.
func (r *Recoverer) strays(ctx context.Context, s *survey, setAside bool) (map[int32][]string, error) {
	if !s.quorum.Stuck {
		return nil, nil
	}
	return ask(ctx, r.host, s.survivors, straysCall, func(broker int32) straysRequest {
		req := straysRequest{Known: []replication.GroupID{s.image.Quorum().Group}, SetAside: setAside}
		for _, t := range s.image.Topics() {
			for _, p := range t.Partitions {
				if p.Holds(broker) {
					req.Known = append(req.Known, p.Group)
				}
			}
		}
		slices.Sort(req.Known)
		return req
	})
}

// Plan says what Recover would do. It changes nothing that a start of the brokers would not.
// It gives a lost broker's address on the listener, or else its default one.
func (r *Recoverer) Plan(ctx context.Context, lost []int32, listener string) (*clustermsg.Plan, error) {
	s, err := r.survey(ctx, lost)
	if err != nil {
		return nil, err
	}
	return r.plan(ctx, s, listener)
}

func (r *Recoverer) plan(ctx context.Context, s *survey, listener string) (*clustermsg.Plan, error) {
	affected, err := r.affected(ctx, s, s.image, true)
	if err != nil {
		return nil, err
	}
	strays, err := r.strays(ctx, s, false)
	if err != nil {
		return nil, err
	}
	plan := &clustermsg.Plan{
		Cluster: r.host.ClusterID(), Lost: s.lost, LostAt: []string{}, Survivors: s.survivors, Begun: s.begun, Controller: s.quorum.describe(),
		Partitions: []clustermsg.PartitionPlan{}, Strays: []clustermsg.Stray{},
		Done: !s.begun && len(without(s.lost, s.image.Removed())) == 0,
	}
	for _, id := range s.lost {
		b, _ := s.image.Broker(id)
		if on, ok := b.On(listener); ok {
			b = on
		}
		if b.Host != "" {
			plan.LostAt = append(plan.LostAt, b.Addr())
		}
	}
	for _, t := range s.image.Topics() {
		plan.Unharmed += len(t.Partitions)
	}
	for _, p := range affected {
		if !p.Stuck {
			continue
		}
		described := clustermsg.PartitionPlan{Topic: p.topic.Name, Partition: p.index, Internal: p.topic.Internal, Replicas: p.Replicas, GroupPlan: p.describe()}
		if end := p.replicaStates[p.Best].Offset; p.Best >= 0 && !p.topic.Internal {
			if described.End, described.Next = &end, &end; p.Lossy {
				described.Next = new(replication.OffsetAfterLoss(end, p.EarlierRecoveries()))
			}
		}
		plan.Partitions = append(plan.Partitions, described)
		plan.Unharmed--
	}
	for _, broker := range s.survivors {
		for _, folder := range slices.Sorted(slices.Values(strays[broker])) {
			plan.Strays = append(plan.Strays, clustermsg.Stray{Broker: broker, Folder: folder})
		}
	}
	if !plan.Done && !s.begun && !s.quorum.Stuck && len(plan.Partitions) == 0 {
		return nil, refuse("nothing has lost its majority: decommission the brokers instead, which loses no record")
	}
	return plan, nil
}

func (f finding) describe() clustermsg.GroupPlan {
	described := clustermsg.GroupPlan{Outcome: clustermsg.Whole}
	switch {
	case f.Best < 0:
		return clustermsg.GroupPlan{Outcome: clustermsg.Empty}
	case !f.Stuck:
		return clustermsg.GroupPlan{Outcome: clustermsg.Unharmed}
	case f.Lossy:
		described.Outcome = clustermsg.MayLose
	}
	if described.From = &f.Best; f.replicaStates[f.Best].AppendedAt > 0 {
		described.LastWrite = new(time.Unix(0, f.replicaStates[f.Best].AppendedAt).UTC())
	}
	return described
}

func without(ids, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(others, id) })
}
