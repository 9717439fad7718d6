// Package state backs up and restores all of a cluster but its partitions' records: topics,
// settings, groups, queues, users, ACLs and quotas. It is a client of the cluster, and every
// kgo.Client that it is given needs the option client.OwnRequests.
package state

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// version is that of a Snapshot's JSON.
const version = 1

// Topic is a user's topic, with its staging topic.
type Topic = statemsg.Topic

// Snapshot is the state in one backup. It names no broker. Its lists are in a fixed order, so equal
// states give equal bytes.
type Snapshot struct {
	Version   int    `json:"version"`
	ClusterID string `json:"clusterId"`
	Time      int64  `json:"time"` // by the cluster's clock, in Unix milliseconds

	NextProducerID int64                    `json:"nextProducerId"`
	Settings       map[string]string        `json:"settings,omitempty"`
	Topics         []Topic                  `json:"topics,omitempty"`
	GroupSettings  []statemsg.GroupSettings `json:"groupSettings,omitempty"`
	Groups         []statemsg.Group         `json:"groups,omitempty"`
	Queues         []statemsg.Queue         `json:"queues,omitempty"`
	Ledgers        []statemsg.Ledgers       `json:"ledgers,omitempty"`
	statemsg.Access

	// The rest says what a restore will not bring back.
	Prepared         []statemsg.Prepared `json:"prepared,omitempty"`
	PreparedUnlisted int                 `json:"preparedUnlisted,omitempty"`
	OmittedTopics    []string            `json:"omittedTopics,omitempty"` // which were being restored
	OmittedUsers     int                 `json:"omittedUsers,omitempty"`
}

// Encode writes s as one JSON document. It holds the users' password hashes.
func (s *Snapshot) Encode(w io.Writer) error { return json.NewEncoder(w).Encode(s) }

// Decode reads what Encode wrote. It refuses a version or a field that it does not know, since a
// restore would otherwise drop a part of the backup unseen.
func Decode(r io.Reader) (*Snapshot, error) {
	s := new(Snapshot)
	decoder := json.NewDecoder(r)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(s)
	if s.Version > version || err == nil && s.Version < 1 {
		return nil, fmt.Errorf("the backup's state has version %d, and this release reads version %d", s.Version, version)
	}
	if err == nil {
		err = s.check()
	}
	if err != nil {
		return nil, fmt.Errorf("the backup's state is unreadable: %w", err)
	}
	return s, nil
}

// check finds the faults that would mislead a client. Brokers check the rest as they import it.
func (s *Snapshot) check() error {
	names, ids := map[string]bool{}, map[uuid.UUID]bool{}
	for _, t := range s.Topics {
		switch err := topic.CheckNewName(t.Name); {
		case err != nil:
			return err
		case names[t.Name] || ids[t.ID]:
			return fmt.Errorf("topic %q is listed twice", t.Name)
		case t.Partitions < 1 || t.Partitions > topic.MaxPartitions:
			return fmt.Errorf("topic %q has %d partitions", t.Name, t.Partitions)
		}
		names[t.Name], ids[t.ID] = true, true
	}
	return nil
}

// Counts is a Snapshot in numbers.
type Counts struct{ Groups, Queues, Users, ACLs, Quotas int }

// Counts counts consumer groups with offsets as Groups, and share groups as Queues.
func (s *Snapshot) Counts() Counts {
	c := Counts{Users: len(s.Users), ACLs: len(s.ACLs), Quotas: len(s.Quotas)}
	for _, g := range s.Groups {
		if g.Share {
			c.Queues++
		} else {
			c.Groups++
		}
	}
	return c
}

// Notes tells the operator what a restore will not bring back, one line for each matter.
func (s *Snapshot) Notes() []string {
	notes := s.preparedNotes()
	for _, name := range s.OmittedTopics {
		notes = append(notes, fmt.Sprintf("topic %q is not in the backup, since it was being restored at the time", name))
	}
	if s.OmittedUsers > 0 {
		notes = append(notes, fmt.Sprintf("the cluster's %d users are not in the backup, as was asked: they need new passwords after a restore", s.OmittedUsers))
	}
	return notes
}

func (s *Snapshot) preparedNotes() (notes []string) {
	for _, p := range s.Prepared {
		notes = append(notes, fmt.Sprintf(
			"two-phase transaction %d:%d of %q, begun at %s, was open at the backup, and a restore aborts it: if its manager decided to commit, its records must be written again",
			p.Producer, p.Epoch, p.ID, time.UnixMilli(p.Started).UTC().Format(time.RFC3339)))
	}
	if s.PreparedUnlisted > 0 {
		notes = append(notes, fmt.Sprintf("%d more two-phase transactions were open at the backup, and a restore aborts them", s.PreparedUnlisted))
	}
	return notes
}
