package controller

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const (
	// formatVersion is carried by commands, snapshots and calls between brokers.
	formatVersion = 1
	// leveledVersion replaces formatVersion in a snapshot that has a feature level, and in a forced
	// command. A release of level 1 then refuses the data instead of ignoring the fields that it
	// does not know.
	leveledVersion = formats.Controller
)

// maxReceipts is how many other requests may pass between a request and its
// retry before the retry is taken for a new request.
const maxReceipts = 1024

// A command is an entry of the controller's log. It records what the leader
// decided, not what a client asked for, so that checks and placement can
// differ between releases without replicas diverging.
type command struct {
	Version int `json:"version"`
	// Base is the index of the image that the leader decided on. On any other
	// image the command does nothing.
	Base uint64 `json:"base"`
	// Forced marks a command that a recovery or a restore appended without a leader. It ignores
	// Base.
	Forced  bool     `json:"forced,omitempty"`
	Changes []change `json:"changes"`
	Receipt *receipt `json:"receipt,omitempty"`
}

// A receipt makes a request idempotent: it tells a retry which of the request's operations are
// already done.
type receipt struct {
	Request string `json:"request"`
	Refused []int  `json:"refused,omitempty"` // ascending; all others were done
}

type changeKind string

const (
	registerBroker     changeKind = "register-broker"      // Broker
	createTopic        changeKind = "create-topic"         // Topic, TopicID, Overrides, Tiered, Assignment, Pinned
	addPartitions      changeKind = "add-partitions"       // Topic, Assignment, Pinned
	configureTopic     changeKind = "configure-topic"      // Topic, Overrides, Tiered
	deleteTopic        changeKind = "delete-topic"         // Topic
	configureGroup     changeKind = "configure-group"      // Group, Overrides
	configureCluster   changeKind = "configure-cluster"    // Overrides
	reserveProducerIDs changeKind = "reserve-producer-ids" // Count
	editAccess         changeKind = "edit-access"          // Access
	placePartition     changeKind = "place-partition"      // Topic, Placed
	placeQuorum        changeKind = "place-quorum"         // Placed
	drainBroker        changeKind = "drain-broker"         // Broker's ID and Draining
	removeBroker       changeKind = "remove-broker"        // Broker's ID
	markBalanced       changeKind = "note-even"
	raiseLevel         changeKind = "raise-level"  // Level
	loseBrokers        changeKind = "lose-brokers" // Lost
	leapNumbers        changeKind = "leap-numbers"
	noteLoss           changeKind = "note-loss"
	skipIDs            changeKind = "skip-ids"
	endRecovery        changeKind = "end-recovery"
	markRestoring      changeKind = "mark-restoring"     // Topic, Restoring
	endRestoring       changeKind = "end-restoring"      // Topic, Count as its RestoredAt
	raiseProducerIDs   changeKind = "raise-producer-ids" // Count, the lowest to give out
	claimStore         changeKind = "claim-store"        // StoreClaim
)

type change struct {
	Kind       changeKind      `json:"kind"`
	Broker     Broker          `json:"broker,omitzero"`
	Topic      string          `json:"topic,omitempty"`
	Group      string          `json:"group,omitempty"`
	TopicID    uuid.UUID       `json:"topicId,omitzero"`
	Overrides  topic.Overrides `json:"overrides,omitempty"`
	Assignment [][]int32       `json:"assignment,omitempty"`
	Count      int64           `json:"count,omitempty"`
	Access     *access.Edit    `json:"access,omitempty"`
	Pinned     bool            `json:"pinned,omitempty"`
	Tiered     bool            `json:"tiered,omitempty"`
	Placed     *placed         `json:"placed,omitempty"`
	Level      formats.Level   `json:"level,omitempty"`
	Lost       []int32         `json:"lost,omitempty"`
	Restoring  *restoring      `json:"restoring,omitempty"`
	StoreClaim *StoreClaim     `json:"storeClaim,omitempty"`
}

var errStaleBase = errors.New("another change came first")

// decode reads a JSON command, snapshot or message. It refuses an unknown version, and also an
// unknown field, rather than drop it.
func decode(what string, data []byte, into any) error {
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return fmt.Errorf("unreadable controller %s: %w", what, err)
	}
	if header.Version < formatVersion || header.Version > leveledVersion {
		return fmt.Errorf("controller %s has version %d, and this release reads versions %d to %d", what, header.Version, formatVersion, leveledVersion)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("unreadable controller %s: %w", what, err)
	}
	return nil
}

func decodeMessage(data []byte, into any) error { return decode("message", data, into) }

// after returns the image that results from applying the command at index. With errStaleBase the
// image is the old one at the new index. With any other error it is nil.
func (img *Image) after(index uint64, data []byte) (*Image, error) {
	var cmd command
	if err := decode("command", data, &cmd); err != nil {
		return nil, err
	}
	next := img.draft()
	next.index = index
	if cmd.Base != img.index && !cmd.Forced {
		return next, errStaleBase
	}
	for _, c := range cmd.Changes {
		if err := next.change(c); err != nil {
			return nil, err
		}
	}
	next.recount(img)
	if cmd.Receipt != nil {
		kept := img.receipts[max(0, len(img.receipts)+1-maxReceipts):]
		next.receipts = append(slices.Clip(kept), *cmd.Receipt)
	}
	return next, nil
}

// change applies c to a draft.
func (img *Image) change(c change) error {
	switch c.Kind {
	case registerBroker:
		img.register(c.Broker)
	case drainBroker:
		img.drain(c.Broker.ID, c.Broker.Draining)
	case removeBroker:
		img.remove(c.Broker.ID)
	case loseBrokers:
		img.lose(c.Lost)
		img.storeClaim = img.storeClaim.doubted()
	case leapNumbers:
		img.leap()
	case noteLoss:
		img.membership.Lossy = true
	case skipIDs:
		img.membership.Skipped = append(slices.Clip(img.membership.Skipped), img.nextGroup)
		img.nextGroup += groupLeap
		img.nextProducerID += restoredProducerIDLeap
		img.storeClaim = img.storeClaim.doubted()
	case claimStore:
		img.storeClaim = *c.StoreClaim
	case endRecovery:
		img.endRecovery()
	case markBalanced:
		img.membership.Unbalanced, img.membership.Newcomers = false, nil
	case raiseLevel:
		return img.raise(c.Level)
	case placePartition, placeQuorum:
		return img.place(c)
	case reserveProducerIDs:
		img.nextProducerID += c.Count
	case raiseProducerIDs:
		img.producerIDFloor, img.nextProducerID = c.Count, max(img.nextProducerID, c.Count)
	case editAccess:
		img.policy = img.policy.With(*c.Access)
	case configureGroup:
		img.setGroup(c.Group, c.Overrides)
	case configureCluster:
		img.setCluster(c.Overrides)
	case createTopic:
		level, restoring := img.level, false
		if target, ok := img.Target(c.Topic); ok {
			level, restoring = target.Level, target.Restoring
		}
		img.put(Topic{Name: c.Topic, ID: c.TopicID, Overrides: c.Overrides, Tiered: c.Tiered, Partitions: img.newPartitions(c.Assignment, c.Pinned), Level: level, Restoring: restoring})
		img.shareMoves(c.Topic)
	case addPartitions, configureTopic, deleteTopic, markRestoring, endRestoring:
		return img.changeTopic(c)
	default:
		return fmt.Errorf("controller command holds a change %q that this release does not know", c.Kind)
	}
	return nil
}

func (img *Image) changeTopic(c change) error {
	old, ok := img.topics[c.Topic]
	if !ok {
		return fmt.Errorf("controller command changes topic %q, which does not exist", c.Topic)
	}
	t := *old
	switch c.Kind {
	case addPartitions:
		if _, staging := delaymsg.Target(t.Name); staging && t.GrownFrom == 0 && img.level >= formats.Level2 {
			t.GrownFrom = int32(len(t.Partitions))
		}
		t.Partitions = slices.Concat(t.Partitions, img.newPartitions(c.Assignment, c.Pinned))
		img.put(t)
	case configureTopic:
		t.Overrides, t.Tiered, t.WasTiered = c.Overrides, c.Tiered, !c.Tiered && (t.Tiered || t.WasTiered)
		img.put(t)
	case markRestoring:
		t.Restoring, t.Provenance, t.Level, t.GrownFrom = true, c.Restoring.Provenance, c.Restoring.Level, c.Restoring.GrownFrom
		img.put(t)
	case endRestoring:
		t.Restoring, t.RestoredAt = false, c.Count
		img.put(t)
	default:
		delete(img.topics, t.Name)
		delete(img.names, t.ID)
		img.touched[t.Name] = true
	}
	return nil
}

// done reports whether an earlier try of the request carried out its operation op.
func (r *receipt) done(op int) bool {
	if r == nil {
		return false
	}
	_, refused := slices.BinarySearch(r.Refused, op)
	return !refused
}

// receipt returns the latest receipt for a request, or nil.
func (img *Image) receipt(request string) *receipt {
	for _, r := range slices.Backward(img.receipts) {
		if r.Request == request {
			return &r
		}
	}
	return nil
}

// encode marshals one of this package's types, none of which can fail to.
func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}
