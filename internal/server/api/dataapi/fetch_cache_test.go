package dataapi

import (
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func naming(topic string, partitions int) *kmsg.FetchRequest {
	t := kmsg.FetchRequestTopic{Topic: topic, Partitions: make([]kmsg.FetchRequestTopicPartition, partitions)}
	for i := range t.Partitions {
		t.Partitions[i].Partition = int32(i)
	}
	return &kmsg.FetchRequest{Version: 12, Topics: []kmsg.FetchRequestTopic{t}}
}

func openIdle(c *sessionCache, req *kmsg.FetchRequest) *session {
	var sources sourceList
	sources.add(req)
	s := c.open("", req, sources)
	if s != nil {
		c.release(s)
	}
	return s
}

// wantResume continues s with so many partitions in all.
func wantResume(t *testing.T, c *sessionCache, s *session, partitions int, want *kerr.Error) {
	t.Helper()
	req := naming("", partitions)
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	resumed, err := c.resume("", req)
	if resumed != nil {
		c.release(resumed)
	}
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestOnlyIdleSessionsGiveWay(t *testing.T) {
	for name, c := range map[string]*sessionCache{"count": newSessionCache(2, 1<<20), "bytes": newSessionCache(9, 2*sourceBytes)} {
		synctest.Test(t, func(t *testing.T) {
			used, idle := openIdle(c, naming("", 1)), openIdle(c, naming("", 1))
			time.Sleep(sessionIdleTime - 1)
			if openIdle(c, naming("", 1)) != nil {
				t.Fatalf("a session passed the limit on %s", name)
			}
			wantResume(t, c, used, 1, nil)
			time.Sleep(time.Nanosecond)
			if openIdle(c, naming("", 1)) == nil {
				t.Fatalf("an idle session kept its %s", name)
			}
			wantResume(t, c, idle, 1, kerr.FetchSessionIDNotFound)
			wantResume(t, c, used, 1, nil)

			time.Sleep(sessionExpiry)
			wantResume(t, c, used, 1, kerr.FetchSessionIDNotFound)
			if c.bytes != 0 || len(c.byID) != 0 {
				t.Fatalf("%d sessions of %d bytes outlast their expiry", len(c.byID), c.bytes)
			}
		})
	}
}

func TestSessionThatOutgrowsItsRoomEnds(t *testing.T) {
	for most, c := range map[int]*sessionCache{5: newSessionCache(1, 5*sourceBytes), maxSessionPartitions: newSessionCache(1, maxSessionsBytes)} {
		s := openIdle(c, naming("", 1))
		wantResume(t, c, s, most, nil)
		wantResume(t, c, s, most+1, kerr.FetchSessionIDNotFound)
		if c.bytes != 0 || len(c.byID) != 0 {
			t.Fatalf("%d sessions of %d bytes remain", len(c.byID), c.bytes)
		}
	}
	if openIdle(newSessionCache(1, 5*sourceBytes), naming(strings.Repeat("n", 5*sourceBytes), 1)) != nil {
		t.Fatal("a topic's name took no room")
	}
}

func TestSessionServesOneRequestAndStaysChargedForIt(t *testing.T) {
	c := newSessionCache(9, sourceBytes)
	s := openIdle(c, naming("", 1))
	s.epoch = math.MaxInt32
	if _, err := c.resume("", &kmsg.FetchRequest{Version: 12, SessionID: s.id, SessionEpoch: s.epoch}); err != nil || s.epoch != 1 {
		t.Fatalf("the last epoch gave %v, and then epoch %d", err, s.epoch)
	}
	wantResume(t, c, s, 1, kerr.InvalidFetchSessionEpoch)
	c.close("", s.id)
	if openIdle(c, naming("", 1)) != nil {
		t.Fatal("the memory of a waiting request was given out again")
	}
	c.release(s)
	if openIdle(c, naming("", 1)) == nil {
		t.Fatal("a closed session kept its room")
	}
}

func TestSessionIsChargedForRoomThatItNoLongerUses(t *testing.T) {
	const partitions = 1000
	t.Run("after a partition was named many times", func(t *testing.T) {
		req := naming("", partitions)
		clear(req.Topics[0].Partitions)
		if openIdle(newSessionCache(1, partitions/2*sourceBytes), req) != nil {
			t.Fatal("the session keeps a map that is larger than the cache")
		}
	})
	t.Run("after one request added and forgot partitions", func(t *testing.T) {
		c := newSessionCache(1, partitions/2*sourceBytes)
		s := openIdle(c, naming("", 1))
		req := naming("", partitions)
		req.SessionID, req.SessionEpoch = s.id, s.epoch
		req.ForgottenTopics = make([]kmsg.FetchRequestForgottenTopic, 1)
		for _, p := range req.Topics[0].Partitions[1:] {
			req.ForgottenTopics[0].Partitions = append(req.ForgottenTopics[0].Partitions, p.Partition)
		}
		if _, err := c.resume("", req); !errors.Is(err, kerr.FetchSessionIDNotFound) || c.bytes != 0 {
			t.Fatalf("got %v, with %d bytes charged", err, c.bytes)
		}
	})
}
