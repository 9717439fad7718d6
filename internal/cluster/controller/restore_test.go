package controller

import (
	"testing"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

func TestNothingRemovesRecordsUntilARestoreEnds(t *testing.T) {
	img := foundingImage("cluster", map[int32]string{1: "folder"})
	img.level = formats.Level2
	// Each step goes through a command and a snapshot, as on a broker that restarts.
	do := func(ops ...Operation) {
		t.Helper()
		cmd, rep := request{ID: uuid.NewString(), Operations: ops}.answer(img, func(int32) bool { return true })
		next, err := img.after(img.index+1, encode(cmd))
		if err == nil {
			img, err = ImportImage(next.snapshot())
		}
		if err != nil || len(rep.Refusals) > 0 {
			t.Fatal(err, rep.Refusals)
		}
	}
	create := Create{Topic: "t", ID: uuid.New(), Partitions: 1, Replicas: 1, Settings: []topic.Edit{
		{Name: "cleanup.policy", Value: "compact,delete"}, {Name: "retention.ms", Value: "1"}, {Name: "retention.bytes", Value: "1"},
	}}
	restore := Operation{Restore: &Restore{Topic: &RestoreTopic{Create: create, Level: formats.Level1, Provenance: Provenance{Source: "b1", QueueKeys: []uint64{77}}}}}
	staging := Operation{Create: &Create{Topic: delaymsg.Staging("t"), ID: uuid.New(), Partitions: -1, Replicas: -1}} // as a client would
	do(restore, restore, staging, Operation{Restore: &Restore{NextProducerID: 5000}})
	if s := img.topics["t"].Settings(0); !s.Restoring || s.Compact || s.Retention >= 0 || s.RetentionBytes >= 0 || !img.topics[staging.Create.Topic].Restoring {
		t.Fatalf("during the restore the settings are %+v", s)
	}
	do(Operation{Restore: &Restore{Open: &OpenTopic{create.ID, 1234}}}, restore, Operation{Restore: &Restore{Open: &OpenTopic{create.ID, 9999}}})
	restored := img.topics["t"]
	if s := restored.Settings(0); s.Restoring || s.RestoredAt != 1234 || !s.Compact || s.RetentionBytes != 1 || s.Admission.RefuseBadJobs || img.topics[staging.Create.Topic].Restoring {
		t.Fatalf("after the restore the settings are %+v", s)
	}
	if restored.QueueKey(0) != 77 || img.producerIDFloor != 5000+restoredProducerIDLeap || img.nextProducerID != img.producerIDFloor {
		t.Fatalf("the queue key is %d, and producer ids begin at %d and %d", restored.QueueKey(0), img.producerIDFloor, img.nextProducerID)
	}
}
