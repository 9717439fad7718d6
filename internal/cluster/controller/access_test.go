package controller

import (
	"maps"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

func TestUsersACLsAndSponsorsSurviveASnapshot(t *testing.T) {
	s, alice := newSim(3), access.Identify("alice b", "::1")
	configure := func(by *access.Identity, e topic.Edit) Operation {
		return Operation{ConfigureGroup: &ConfigureGroup{Group: "q", By: by, Edits: []topic.Edit{e}}}
	}
	if err := s.do(
		Operation{Access: &access.Edit{
			Passwords: []access.Password{{User: alice.User, Mechanism: access.SHA512, Credential: &access.Credential{Iterations: 4096, Salt: []byte("s"), StoredKey: []byte("k"), ServerKey: []byte("v")}}},
			Add:       []access.ACL{{Kind: access.TransactionalID, Name: "t", Prefixed: true, User: alice.User, Host: "::1", Operation: access.Write, Deny: true}},
		}},
		configure(&alice, topic.Edit{Name: queuemsg.DeadLetters, Value: "dead"}),
		configure(nil, topic.Edit{Name: queuemsg.MaxAttempts, Value: "2"}),
	); err != nil {
		t.Fatal(err)
	}
	restored := newSim(3)
	if err := restored.Restore(s.Freeze()()); err != nil {
		t.Fatal(err)
	}
	got, want := restored.image().Policy(), s.image().Policy()
	if len(got.Secret) == 0 || len(got.Users) != 1 || len(got.ACLs) != 1 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, want %s", encode(got), encode(want))
	}
	if sponsor, _ := restored.image().Sponsor("q"); sponsor != alice {
		t.Errorf("the sponsor is %v", sponsor)
	}

	err := s.do(configure(&alice, topic.Edit{Name: queuemsg.DeadLetters, Op: kmsg.IncrementalAlterConfigOpDelete}))
	if left := s.image().GroupOverrides("q"); err != nil || !maps.Equal(left, topic.Overrides{queuemsg.MaxAttempts: "2"}) {
		t.Errorf("without a dead-letter topic the group has %v (%v)", left, err)
	}
}
