package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	// entryBytes covers a topic, partition, member or tag of a request, with its
	// part of the handler's state and of the response.
	entryBytes  = 512
	maxOverhead = 16 << 20

	produceTopicIDs = 13 // the first version of Produce without names
)

// A survey walks a request that may be too large to decode first and measure
// afterwards. It allocates nothing, and adds up the memory that serving the
// request takes beside its frame.
type survey struct {
	kbin.Reader
	flexible bool
	overhead int
}

// length reads the length of a string (short) or of an array or bytes; null is 0.
func (s *survey) length(short bool) int {
	switch {
	case s.flexible:
		return max(int(s.Uvarint())-1, 0)
	case short:
		return max(int(s.Int16()), 0)
	default:
		return max(int(s.Int32()), 0)
	}
}

func (s *survey) skipString() (bytes int) { return len(s.Span(s.length(true))) }

func (s *survey) endEntry() {
	s.overhead += entryBytes
	if s.flexible {
		s.overhead += skipTags(&s.Reader) * entryBytes
	}
}

func (s *survey) more(left int) bool { return left > 0 && s.Ok() && s.overhead <= maxOverhead }

func (s *survey) end(entries string) (overhead int, err error) {
	s.endEntry()
	switch {
	case s.overhead > maxOverhead:
		return 0, fmt.Errorf("the request names more than about %d %s", maxOverhead/entryBytes, entries)
	case !s.Ok():
		return 0, errMalformed
	}
	return s.overhead, nil
}

func produceOverhead(req *kmsg.ProduceRequest, body []byte) (int, error) {
	s := survey{Reader: kbin.Reader{Src: body}, flexible: req.IsFlexible()}
	if req.Version >= 3 {
		s.overhead += s.skipString() // transactional id
	}
	s.Span(2 + 4) // acks and timeout
	for topics := s.length(false); s.more(topics); topics-- {
		if req.Version >= produceTopicIDs {
			s.Uuid()
		} else {
			s.overhead += 2 * s.skipString() // the name is decoded, and sent back
		}
		for partitions := s.length(false); s.more(partitions); partitions-- {
			s.Int32()
			s.Span(s.length(false))
			s.endEntry()
		}
		s.endEntry()
	}
	return s.end("topics and partitions")
}

func syncOverhead(req *kmsg.SyncGroupRequest, body []byte) (int, error) {
	s := survey{Reader: kbin.Reader{Src: body}, flexible: req.IsFlexible()}
	s.overhead += s.skipString() // group
	s.Int32()                    // generation
	s.overhead += s.skipString() // member
	if req.Version >= 3 {
		s.overhead += s.skipString() // instance
	}
	if req.Version >= 5 {
		s.overhead += s.skipString() + s.skipString() // protocol type and name
	}
	for members := s.length(false); s.more(members); members-- {
		s.overhead += s.skipString()
		s.Span(s.length(false))
		s.endEntry()
	}
	return s.end("members")
}

func joinOverhead(req *kmsg.JoinGroupRequest, body []byte) (int, error) {
	s := survey{Reader: kbin.Reader{Src: body}, flexible: req.IsFlexible()}
	s.overhead += s.skipString() // group
	s.Int32()                    // session timeout
	if req.Version >= 1 {
		s.Int32() // rebalance timeout
	}
	s.overhead += s.skipString() // member
	if req.Version >= 5 {
		s.overhead += s.skipString() // instance
	}
	s.overhead += s.skipString() // protocol type
	for protocols := s.length(false); s.more(protocols); protocols-- {
		s.overhead += s.skipString()
		s.Span(s.length(false))
		s.endEntry()
	}
	if req.Version >= 8 {
		s.overhead += s.skipString() // reason
	}
	return s.end("protocols")
}

// decodeAllowance returns the most memory that a request may decode to.
func decodeAllowance(req kmsg.Request, body []byte, frameBytes int) (allowance int, err error) {
	if frameBytes <= maxRequestBytes {
		return maxDecodedBytes(frameBytes), nil
	}
	var overhead int
	switch req := req.(type) {
	case *kmsg.JoinGroupRequest:
		overhead, err = joinOverhead(req, body)
	case *kmsg.SyncGroupRequest:
		overhead, err = syncOverhead(req, body)
	case *queuemsg.RedriveRequest:
		overhead = 16 * queuemsg.MaxRedriveLetters // twice what its offsets take
	}
	return frameBytes + overhead, err
}
