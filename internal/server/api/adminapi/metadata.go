package adminapi

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// autoCreateTimeout is how long a request waits for the topics it creates.
	autoCreateTimeout = 2 * time.Second
	// maxAutoCreate is how many topics one request creates. For any more the
	// client is told to ask again.
	maxAutoCreate = 100
	// metadataFlagsStaging is the first version in which a staging topic is marked as
	// internal. kafka-go, which asks with version 8, cannot produce to one that is.
	metadataFlagsStaging = 9
	// metadataNamesListeners is the first version whose clients know LISTENER_NOT_FOUND.
	metadataNamesListeners = 6
)

// topicRef is a topic as a client names it: by id unless that is zero.
type topicRef struct {
	name string
	id   uuid.UUID
}

func (r topicRef) find(img *controller.Image) (*controller.Topic, bool) {
	if r.id != uuid.Nil {
		return img.TopicByID(r.id)
	}
	return img.Topic(r.name)
}

func (b Backend) metadata(ctx context.Context, c wire.Client, req *kmsg.MetadataRequest) kmsg.Response {
	img := b.Controller.Image()
	refs := requestedTopics(c.Rights, req, img)
	missing := func(r topicRef) bool { _, ok := r.find(img); return !ok && (r.id != uuid.Nil || c.Rights.Sees(r.name)) }

	var refused map[string]error
	unknownID := errUnknownTopicID
	if slices.ContainsFunc(refs, missing) {
		if !b.caughtUp(ctx) { // a client takes an unknown id as proof that its topic was deleted
			unknownID = kerr.LeaderNotAvailable
		}
		img = b.Controller.Image()
		// Before version 4 a client could not forbid it.
		allowed := img.Settings().AutoCreate && (req.AllowAutoTopicCreation || req.Version < 4)
		refused = b.autoCreate(ctx, c.Rights, img, creatable(c.Rights, img, refs, allowed))
		img = b.Controller.Image()
	}

	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID = new(b.Host.ClusterID())
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = c.Rights.Operations(access.Cluster, access.ClusterName)
	}
	brokers, reached := b.liveBrokers(c.Listener)
	resp.ControllerID = controllerID(brokers)
	for _, ref := range refs {
		out := kmsg.NewMetadataResponseTopic()
		denial := ref.check(c.Rights, img)
		if t, ok := ref.find(img); ok && denial == nil {
			// The flag keeps it out of some clients' patterns. To the others it looks empty.
			_, staging := delaymsg.Target(t.Name)
			out.Topic, out.TopicID, out.IsInternal = &t.Name, t.ID, t.Internal || staging && req.Version >= metadataFlagsStaging
			out.Partitions = b.partitions(t, reached, req.Version >= metadataNamesListeners)
			if t.Restoring {
				clustermsg.MarkRestoring(&out)
			}
			if req.IncludeTopicAuthorizedOperations {
				out.AuthorizedOperations = c.Rights.Operations(access.Topic, t.Name)
			}
		} else if ref.id != uuid.Nil {
			out.TopicID, out.ErrorCode = ref.id, kafkaerr.Code(cmp.Or(denial, unknownID))
			if req.Version < 12 { // where the name cannot be null
				out.Topic = new("")
			}
		} else {
			out.Topic, out.ErrorCode = &ref.name, absence(ref.name, cmp.Or(denial, refused[ref.name]))
		}
		resp.Topics = append(resp.Topics, out)
	}
	// It may be this broker that is cut off. A client forgets those that are not listed, and would
	// never ask one that knows the leader.
	if !b.Controller.HasLeader() && slices.ContainsFunc(resp.Topics, lacksLeader) {
		brokers = b.registeredBrokers(c.Listener)
	}
	for _, broker := range brokers {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: broker.Host, Port: broker.Port, Rack: broker.RackOrNull()})
	}
	return resp
}

func lacksLeader(t kmsg.MetadataResponseTopic) bool {
	return slices.ContainsFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 })
}

// registeredBrokers returns the brokers that have an address on a listener, whether they are up or down.
func (b Backend) registeredBrokers(listener string) []controller.Broker {
	return controller.On(listener, b.Controller.Known().Brokers())
}

// requestedTopics returns each topic once, so that repeating a large one does
// not multiply the response.
func requestedTopics(rights *access.Rights, req *kmsg.MetadataRequest, img *controller.Image) (refs []topicRef) {
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, name := range visibleTopics(rights, img) {
			refs = append(refs, topicRef{name: name})
		}
		return refs
	}
	for _, t := range req.Topics {
		ref := topicRef{id: t.TopicID}
		if ref.id == uuid.Nil && t.Topic != nil {
			ref.name = *t.Topic
		}
		refs = append(refs, ref)
	}
	return wire.Distinct(refs)
}

// creatable returns the names that a request may create, each staging topic
// after its target. That of an existing topic is made even if the request forbids it.
func creatable(rights *access.Rights, img *controller.Image, refs []topicRef, allowed bool) (names []string) {
	for _, ref := range refs {
		target, staging := delaymsg.Target(ref.name)
		switch _, hasTarget := img.Target(ref.name); {
		case ref.id != uuid.Nil || !allowed && !hasTarget || !rights.Sees(ref.name):
		case staging && topic.CheckNewName(ref.name) == nil:
			names = append(names, target, ref.name)
		default:
			names = append(names, ref.name)
		}
	}
	return names
}

// autoCreate makes the named topics that img lacks, and returns by name why
// any of them might not be there afterwards.
func (b Backend) autoCreate(ctx context.Context, rights *access.Rights, img *controller.Image, names []string) map[string]error {
	refused := map[string]error{}
	var ops []controller.Operation
	for _, name := range names {
		if _, exists := img.Topic(name); exists || refused[name] != nil {
			continue
		}
		if refused[name] = topic.CheckNewName(name); refused[name] != nil {
			continue
		}
		if refused[name] = checkAutoCreate(rights, name, img); refused[name] != nil {
			continue
		}
		refused[name] = kerr.LeaderNotAvailable
		if len(ops) < maxAutoCreate {
			ops = append(ops, controller.Operation{Create: &controller.Create{Topic: name, ID: uuid.New(), Partitions: -1, Replicas: -1}})
		}
	}
	if !b.Controller.HasLeader() {
		return refused
	}
	ctx, cancel := context.WithTimeout(ctx, autoCreateTimeout)
	defer cancel()
	for i, err := range b.Controller.Submit(ctx, ops, controller.Options{AwaitLeaders: true}) {
		if code := kafkaerr.Code(err); code == kerr.PolicyViolation.Code || code == kerr.InvalidReplicationFactor.Code {
			refused[ops[i].Create.Topic] = err
		}
	}
	return refused
}

// absence returns the error code for a topic that does not exist.
func absence(name string, notCreated error) int16 {
	if notCreated != nil {
		return kafkaerr.Code(notCreated)
	}
	if err := topic.CheckName(name); err != nil {
		return kafkaerr.Code(err)
	}
	return kerr.UnknownTopicOrPartition.Code
}

// liveBrokers returns the brokers that are up and have a listener, with its addresses.
// reached has every broker that is up, and says whether it is among those.
func (b Backend) liveBrokers(listener string) (brokers []controller.Broker, reached map[int32]bool) {
	reached = map[int32]bool{}
	for _, broker := range b.Controller.LiveBrokers() {
		if broker, reached[broker.ID] = broker.On(listener); reached[broker.ID] {
			brokers = append(brokers, broker)
		}
	}
	return brokers, reached
}

func (b Backend) partitions(t *controller.Topic, reached map[int32]bool, nameListeners bool) []kmsg.MetadataResponseTopicPartition {
	partitions := make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i, p := range t.Partitions {
		out := kmsg.NewMetadataResponseTopicPartition()
		out.Partition, out.Replicas = int32(i), p.Assigned()
		if l, ok := b.Host.Leader(p.Group); ok && reached[l.Node] {
			out.Leader, out.LeaderEpoch, out.ISR = l.Node, int32(l.Term), l.InSync
		} else if _, up := reached[l.Node]; ok && up && nameListeners {
			out.Leader, out.ErrorCode = -1, kerr.ListenerNotFound.Code
		} else {
			out.Leader, out.ErrorCode = -1, kerr.LeaderNotAvailable.Code
		}
		for _, id := range out.Replicas {
			if !reached[id] {
				out.OfflineReplicas = append(out.OfflineReplicas, id)
			}
		}
		partitions[i] = out
	}
	return partitions
}

// controllerID names the broker to which clients send admin requests. Any live
// one will do, and the lowest is the same whichever broker is asked.
func controllerID(live []controller.Broker) int32 {
	if len(live) == 0 {
		return -1
	}
	return live[0].ID
}
