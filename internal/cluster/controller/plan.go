package controller

import (
	"cmp"
	"slices"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/twmb/franz-go/pkg/kerr"
)

// planner decides a request's operations in order, each on a draft that holds the changes of those
// before it. It does no I/O.
type planner struct {
	draft   *Image
	alive   func(broker int32) bool
	load    roleCounts
	changes []change

	hasStore bool // the broker that submitted the request has an object store
}

// plan returns the changes that carry out ops on img, and for each operation nil or the reason why
// it is refused. earlier is the receipt of an earlier attempt at the request, or nil; the
// operations that it has done are skipped.
func plan(img *Image, alive func(int32) bool, hasStore bool, ops []Operation, earlier *receipt) ([]change, []error) {
	p := &planner{draft: img.draft(), alive: alive, load: img.roleCounts(), hasStore: hasStore}
	p.load.racks = img.racks()
	errs := make([]error, len(ops))
	added := 0
	for i, op := range ops {
		if !earlier.done(i) {
			if errs[i] = cmp.Or(img.checkLevel(op), op.check()); errs[i] == nil {
				added += p.added(op)
			}
		}
	}
	for i, op := range ops {
		switch {
		case earlier.done(i) || errs[i] != nil:
		case added > MaxPartitionsPerRequest:
			errs[i] = kafkaerr.New(kerr.PolicyViolation, "the request adds %d partitions, over the limit of %d for one request", added, MaxPartitionsPerRequest)
		default:
			errs[i] = p.decide(op)
		}
	}
	return p.changes, errs
}

// added returns how many partitions op asks for.
func (p *planner) added(op Operation) int {
	switch {
	case op.Create != nil:
		if _, exists := p.draft.Topic(op.Create.Topic); !exists {
			if target, ok := p.draft.Target(op.Create.Topic); ok {
				return len(target.Partitions)
			}
			partitions, _ := op.Create.Size(p.draft)
			return partitions
		}
	case op.Restore != nil && op.Restore.Topic != nil:
		return op.Restore.Topic.added()
	case op.Grow != nil:
		if t, exists := p.draft.Topic(op.Grow.Topic); exists {
			return p.draft.copies(t.Name) * max(0, int(op.Grow.Total)-len(t.Partitions))
		}
	}
	return 0
}

func (p *planner) decide(op Operation) (err error) {
	var c change
	switch {
	case op.Reassign != nil:
		return p.record(p.reassign(op.Reassign))
	case op.Access != nil:
		return p.record(p.editAccess(op.Access))
	case op.Decommission != nil:
		return p.record(p.decommission(op.Decommission))
	case op.ClaimStore != nil:
		return p.record(p.claimStore(op.ClaimStore))
	case op.Recover != nil:
		return p.record(p.recover(op.Recover))
	case op.Restore != nil:
		return p.record(p.restore(op.Restore))
	case op.Create != nil:
		c, err = p.create(op.Create)
	case op.Grow != nil:
		c, err = p.grow(op.Grow)
	case op.Configure != nil:
		c, err = p.configure(op.Configure)
	case op.ConfigureGroup != nil:
		c, err = p.configureGroup(op.ConfigureGroup)
	case op.ConfigureCluster != nil:
		c, err = p.configureCluster(op.ConfigureCluster)
	default:
		c, err = p.delete(op.Delete)
	}
	return p.record(p.withStaging(c), cmp.Or(err, p.checkHonoured(c)))
}

// record applies an operation's changes to the draft, unless it was refused.
func (p *planner) record(changes []change, refusal error) error {
	if refusal != nil {
		return refusal
	}
	for _, c := range changes {
		if err := p.draft.change(c); err != nil {
			return err
		}
		p.changes = append(p.changes, c)
	}
	return nil
}

func (p *planner) create(op *Create) (change, error) {
	if _, exists := p.draft.Topic(op.Topic); exists {
		return change{}, kafkaerr.New(kerr.TopicAlreadyExists, "topic %q already exists", op.Topic)
	}
	if _, taken := p.draft.TopicByID(op.ID); taken || op.ID == uuid.Nil {
		return change{}, kafkaerr.New(kerr.InvalidRequest, "topic id %s is not a new one", op.ID)
	}
	if target, staging := delaymsg.Target(op.Topic); staging {
		return p.createStaging(op, target)
	}
	overrides, err := p.draft.Defaults(op.Topic).Edited(nil, op.Settings)
	if err != nil {
		return change{}, err
	}
	tiered, err := p.tiered(p.draft.Defaults(op.Topic), overrides)
	if err != nil {
		return change{}, err
	}
	partitions, replicas := op.Size(p.draft)
	assignment, err := p.assign(nil, partitions, replicas, 1, op.Assignment)
	return change{Kind: createTopic, Topic: op.Topic, TopicID: op.ID, Overrides: overrides, Tiered: tiered, Assignment: assignment, Pinned: len(op.Assignment) > 0}, err
}

func (p *planner) grow(op *Grow) (change, error) {
	t, err := p.userTopic(op.Topic)
	if err != nil {
		return change{}, err
	}
	if t.Restoring {
		return change{}, kafkaerr.New(kerr.PolicyViolation, "topic %q cannot grow while it is being restored from a backup", t.Name)
	}
	added := int(op.Total) - len(t.Partitions)
	if added < 1 {
		return change{}, kafkaerr.New(kerr.InvalidPartitions, "topic %q has %d partitions, so %d is no increase", t.Name, len(t.Partitions), op.Total)
	}
	assignment, err := p.assign(t.Partitions, added, len(t.Partitions[0].TargetReplicas()), p.draft.copies(t.Name), op.Assignment)
	return change{Kind: addPartitions, Topic: t.Name, Assignment: assignment, Pinned: len(op.Assignment) > 0}, err
}

func (p *planner) configure(op *Configure) (change, error) {
	t, err := p.userTopic(op.Topic)
	if err != nil {
		return change{}, err
	}
	overrides := t.Overrides
	if op.Reset {
		overrides = nil
	}
	if overrides, err = t.defaults.Edited(overrides, op.Edits); err != nil {
		return change{}, err
	}
	tiered, err := p.tieredAfter(t, op, overrides)
	return change{Kind: configureTopic, Topic: t.Name, Overrides: overrides, Tiered: tiered}, err
}

func (p *planner) delete(op *Delete) (change, error) {
	name := op.Topic
	if op.ID != uuid.Nil {
		t, ok := p.draft.TopicByID(op.ID)
		if !ok {
			return change{}, kafkaerr.New(kerr.UnknownTopicID, "no topic has the id %s", op.ID)
		}
		name = t.Name
	}
	_, err := p.userTopic(name)
	return change{Kind: deleteTopic, Topic: name}, err
}

func (p *planner) userTopic(name string) (*Topic, error) {
	t, ok := p.draft.Topic(name)
	if !ok {
		return nil, UnknownTopic(name)
	}
	if t.Internal {
		return nil, kafkaerr.New(kerr.InvalidTopicException, "topic %q is internal and cannot be changed or deleted", name)
	}
	if target, staging := delaymsg.Target(name); staging {
		return nil, kafkaerr.New(kerr.InvalidTopicException, "staging topic %q follows %q: change or delete that instead", name, target)
	}
	return t, nil
}

// assign returns the replicas of n new partitions, which are manual if that is given, and adds them
// to the brokers' load. copies is 2 if the topic has a staging topic, or else 1.
func (p *planner) assign(existing []Partition, n, replicas, copies int, manual [][]int32) ([][]int32, error) {
	assignment := manual
	if len(manual) > 0 {
		if err := p.checkAssignment(manual, n, replicas); err != nil {
			return nil, err
		}
	} else {
		if staying := len(p.draft.Staying()); replicas > staying {
			return nil, kafkaerr.New(kerr.InvalidReplicationFactor, "replication factor %d is more than the number of brokers, %d", replicas, staying)
		}
		brokers, room := p.candidates(replicas), 0
		for _, id := range brokers {
			room += MaxReplicasPerBroker - p.load.replicas(id)
		}
		if n*replicas > room {
			return nil, kafkaerr.New(kerr.PolicyViolation, "the brokers have room for %d more replicas, not %d: each holds at most %d", room, n*replicas, MaxReplicasPerBroker)
		}
		assignment = p.load.place(brokers, existing, n, replicas)
	}
	if err := p.addLoad(assignment, copies); err != nil {
		return nil, err
	}
	return assignment, nil
}

// addLoad adds copies of an assignment to the brokers' load, if they have room.
func (p *planner) addLoad(assignment [][]int32, copies int) error {
	gained := newRoleCounts()
	for _, placed := range assignment {
		gained.count(placed, copies)
	}
	for _, b := range p.draft.Brokers() {
		if total := p.load.replicas(b.ID) + gained.replicas(b.ID); total > MaxReplicasPerBroker {
			return kafkaerr.New(kerr.PolicyViolation, "broker %d would hold %d replicas, over the limit of %d", b.ID, total, MaxReplicasPerBroker)
		}
	}
	for _, placed := range assignment {
		p.load.count(placed, copies)
	}
	return nil
}

// candidates returns the live brokers, and only as many others as it takes to
// have one for each replica.
func (p *planner) candidates(replicas int) []int32 {
	var live, down []int32
	for _, b := range p.draft.Staying() {
		if p.alive(b.ID) {
			live = append(live, b.ID)
		} else {
			down = append(down, b.ID)
		}
	}
	slices.SortStableFunc(down, func(a, b int32) int { return cmp.Compare(p.load.replicas(a), p.load.replicas(b)) })
	return append(live, down[:max(0, replicas-len(live))]...)
}

func (p *planner) checkAssignment(assignment [][]int32, partitions, replicas int) error {
	if len(assignment) != partitions {
		return kafkaerr.New(kerr.InvalidReplicaAssignment, "%d partitions are added, but %d are assigned", partitions, len(assignment))
	}
	for _, ids := range assignment {
		if len(ids) == 0 {
			return kafkaerr.New(kerr.InvalidReplicaAssignment, "a partition is assigned no replica")
		}
		if len(ids) != replicas {
			return kafkaerr.New(kerr.InvalidReplicaAssignment, "a partition is assigned %d replicas, and the topic's first has %d", len(ids), replicas)
		}
		for i, id := range ids {
			if _, ok := p.draft.Broker(id); !ok {
				return kafkaerr.New(kerr.InvalidReplicaAssignment, "broker %d is not in the cluster", id)
			}
			if p.draft.draining(id) {
				return kafkaerr.New(kerr.InvalidReplicaAssignment, "broker %d is being decommissioned", id)
			}
			if slices.Contains(ids[:i], id) {
				return kafkaerr.New(kerr.InvalidReplicaAssignment, "broker %d is assigned twice to one partition", id)
			}
		}
	}
	return nil
}
