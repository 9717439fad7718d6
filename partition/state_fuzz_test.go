package partition

import (
	"bytes"
	"testing"
	"time"
)

func FuzzState(f *testing.F) {
	var s state
	f.Add(s.frozen().encode())
	s.producers.touch(7, int64(time.Hour)).size = 2
	s.transactions.begin(7, 3)
	s.transactions.abort(8, span{first: 1, marker: 2})
	f.Add(s.frozen().encode())
	f.Add(append([]byte{stateVersion}, bytes.Repeat([]byte{0x7e}, 40)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := decodeState(data)
		if err != nil {
			return
		}
		if again, err := decodeState(s.frozen().encode()); err != nil || !bytes.Equal(again.frozen().encode(), s.frozen().encode()) {
			t.Errorf("the state does not survive another snapshot: %v", err)
		}
	})
}

func FuzzCommand(f *testing.F) {
	f.Add(command{kind: planCompaction, offset: 1 << 40, tombstones: -1}.encode())
	f.Add([]byte{commandVersion, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := decodeCommand(data)
		if err != nil {
			return
		}
		if again, err := decodeCommand(c.encode()); err != nil || !bytes.Equal(again.encode(), c.encode()) {
			t.Errorf("%+v came back as %+v, %v", c, again, err)
		}
	})
}
