package checker

import (
	"strconv"
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

func TestRunsAreJudgedByTheirLetters(t *testing.T) {
	for name, c := range map[string]struct {
		delivered, died []int64
		want            Kind
	}{
		"accepted":              {[]int64{0, 0}, nil, ""},
		"redriven twice":        {[]int64{0, 5, 9}, []int64{0, 5}, ""},
		"dead unseen":           {[]int64{5}, []int64{0}, ""},
		"a letter came twice":   {[]int64{0, 5, 6}, []int64{0}, Duplicated},
		"a letter never came":   {[]int64{0}, []int64{0}, Lost},
		"the record never came": {nil, nil, Lost},
	} {
		var h runHistory
		var letters []record
		value := []byte("job")
		for _, offset := range c.delivered {
			h.note(spot{0, offset}, value)
		}
		for _, offset := range c.died {
			letters = append(letters, record{value: value, headers: map[string]string{
				queuemsg.DeadPartition: "0", queuemsg.DeadOffset: strconv.FormatInt(offset, 10),
			}})
		}
		v := h.judge("q", []record{{value: value}}, letters)
		if c.want == "" && len(v.Anomalies) > 0 || c.want != "" && v.Count(c.want) != 1 {
			t.Errorf("%s: want %q, got %v", name, c.want, v)
		}
	}
}
