package simulation

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"sync"
)

// The protocol between brokers, as far as the planted bugs need it. Brokers of two releases
// speak it to each other, so these never change.
const (
	helloBytes, laneAt = 31, 10
	controlLane        = 0

	headerBytes, headLengthAt, bodyLengthAt, idAt, kindAt = 21, 4, 8, 12, 20

	callPing, callVote, callStatus = 0, 4, 5
	kindReply                      = 0

	// A call about a group begins with an envelope, and is answered with a status.
	envelopeTermAt, envelopeLogTermAt = 8, 24

	statusOKAt, statusHasLeaderAt, statusTermAt, statusIndexAt, statusLogTermAt, statusCommitAt = 1, 2, 4, 12, 20, 45

	pongSessionAt, pongGrantAt = 0, 8
)

var le = binary.LittleEndian

// wiretap edits the heads of the calls that a broker makes on the control lane, and of their replies.
type wiretap struct {
	net.Conn
	editCall  func(kind byte, call []byte)
	editReply func(kind byte, call, reply []byte)

	lane    int // -1 until the hello has been sent
	greeted bool
	unread  []byte
	calls   sync.Map // by id, each a whole frame
}

func tap(editCall func(kind byte, call []byte), editReply func(kind byte, call, reply []byte)) func(net.Conn) net.Conn {
	return func(conn net.Conn) net.Conn {
		return &wiretap{Conn: conn, editCall: editCall, editReply: editReply, lane: -1}
	}
}

func frameBytes(header []byte) int {
	return headerBytes + int(le.Uint32(header[headLengthAt:])+le.Uint32(header[bodyLengthAt:]))
}

func headOf(frame []byte) []byte { return frame[headerBytes:][:le.Uint32(frame[headLengthAt:])] }

func reseal(frame []byte) {
	le.PutUint32(frame, crc32.Checksum(frame[4:headerBytes+len(headOf(frame))], crc32.MakeTable(crc32.Castagnoli)))
}

// Write is given whole frames, since those of the control lane are small.
func (w *wiretap) Write(data []byte) (int, error) {
	if w.lane < 0 {
		w.lane = int(data[laneAt])
	} else if w.lane == controlLane {
		data = append([]byte(nil), data...)
		for rest := data; len(rest) > 0; rest = rest[frameBytes(rest):] {
			if w.editCall != nil {
				w.editCall(rest[kindAt], headOf(rest))
				reseal(rest)
			}
			w.calls.Store(le.Uint64(rest[idAt:]), rest)
		}
	}
	return w.Conn.Write(data)
}

func (w *wiretap) Read(into []byte) (int, error) {
	if w.lane != controlLane {
		return w.Conn.Read(into)
	}
	if len(w.unread) == 0 {
		if err := w.readNext(); err != nil {
			return 0, err
		}
	}
	n := copy(into, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *wiretap) readNext() error {
	frame := make([]byte, headerBytes)
	if !w.greeted {
		frame = make([]byte, helloBytes)
	}
	if _, err := io.ReadFull(w.Conn, frame); err != nil {
		return err
	}
	if w.greeted {
		frame = append(frame, make([]byte, frameBytes(frame)-headerBytes)...)
		if _, err := io.ReadFull(w.Conn, frame[headerBytes:]); err != nil {
			return err
		}
		if call, ok := w.calls.LoadAndDelete(le.Uint64(frame[idAt:])); ok && frame[kindAt] == kindReply {
			w.editReply(call.([]byte)[kindAt], headOf(call.([]byte)), headOf(frame))
			reseal(frame)
		}
	}
	w.greeted, w.unread = true, frame
	return nil
}
