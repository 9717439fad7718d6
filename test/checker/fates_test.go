package checker

import (
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// play judges a history of two records with one key. A step is a word and an
// offset. "get" is a whole fetch, and "ask" and "got" are its two ends. An answer
// is confirmed at once, unless it ends in "?".
func play(ordered bool, steps string) Verdict {
	h := newQueueHistory("q", ordered)
	records := []record{{offset: 0, key: []byte("k"), value: []byte("a")}, {offset: 1, key: []byte("k"), value: []byte("b")}}
	verdicts := map[string]kgo.AckStatus{"accept": kgo.AckAccept, "release": kgo.AckRelease, "reject": kgo.AckReject}
	var letters []record
	var asked moment
	for step := range strings.FieldsSeq(steps) {
		word, at := step[:len(step)-1], spot{0, int64(step[len(step)-1] - '0')}
		switch word {
		case "ask":
			asked = h.now()
		case "got":
			h.deliver(at, delivery{asked, h.now()})
		case "get":
			h.deliver(at, delivery{h.now(), h.now()})
		case "rejected", "attempts", "premature", "altered":
			l := records[at.offset]
			l.headers = map[string]string{
				queuemsg.DeadPartition: "0", queuemsg.DeadOffset: step[len(word):], queuemsg.DeadCause: word, queuemsg.DeadAttempts: strconv.Itoa(attemptLimit),
			}
			switch word {
			case "premature":
				l.headers[queuemsg.DeadAttempts] = "1"
			case "altered":
				l.value = nil
			}
			letters = append(letters, l)
		default:
			name, unconfirmed := strings.CutSuffix(word, "?")
			if a := h.answer(at, verdicts[name], h.now()); !unconfirmed {
				h.confirm([]*answer{a}, h.now())
			}
		}
	}
	return h.judge([][]record{records}, letters)
}

func TestVerdictsOnQueues(t *testing.T) {
	const second = " get1 accept1"
	for name, test := range map[string]struct {
		ordered bool
		steps   string
		want    []Kind
	}{
		"all is well":                   {true, "get0 release0 get0 reject0 rejected0" + second, nil},
		"an unconfirmed accept held":    {true, "get0 accept?0" + second, nil},
		"an unconfirmed accept did not": {true, "get0 accept?0 get0 reject0 rejected0" + second, nil},
		"a slow response":               {true, "ask0 get0 accept0" + second + " got0 accept?0", nil},
		"every lock lapsed unseen":      {true, "attempts0" + second, nil},
		"any order, if none is asked":   {false, second + " get0 accept0", nil},
		"never delivered":               {false, second, []Kind{Skipped}},
		"released, and forgotten":       {false, "get0 release0" + second, []Kind{Skipped}},
		"delivered after its accept":    {false, "get0 accept0 get0" + second, []Kind{Redelivered}},
		"delivered after its reject":    {false, "get0 reject0 get0 rejected0" + second, []Kind{Redelivered}},
		"accepted twice":                {false, "get0 get0 accept0 accept0" + second, []Kind{Redelivered}},
		"no dead letter":                {false, "get0 accept?0 get0 reject0" + second, []Kind{Lost}},
		"two dead letters":              {false, "get0 reject0 rejected0 rejected0" + second, []Kind{Duplicated}},
		"accepted and dead":             {false, "get0 accept0 attempts0" + second, []Kind{Revived}},
		"dead with no reject":           {false, "get0 rejected0" + second, []Kind{Garbled}},
		"dead too soon":                 {false, "get0 release0 premature0" + second, []Kind{Garbled}},
		"another value in the letter":   {false, "get0 accept?0 altered0" + second, []Kind{Garbled}},
		"overtaken":                     {true, second + " get0 accept0", []Kind{Reordered}},
		"two at a time":                 {true, "get0 get1 accept?0 accept1", []Kind{Reordered}},
		"two at a time, and one dies":   {true, "get0 get1 release0 attempts0 accept1", []Kind{Reordered}},
		"back after its successor":      {true, "get0 accept?0" + second + " get0", []Kind{Reordered}},
	} {
		t.Run(name, func(t *testing.T) { expect(t, play(test.ordered, test.steps), test.want...) })
	}
}
