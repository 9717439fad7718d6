package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"
)

// kindIntroduction is the first call on each connection. A broker of feature level 1
// makes none, and answers it with an error.
const kindIntroduction = 255

// duplicateTimeout is how long a broker is told that its id is in use before it
// believes that. After a restart, its peers take a moment to miss the last process.
const duplicateTimeout = 5 * time.Second

// errDuplicate refuses a second process under one id.
var errDuplicate = errors.New("another process is running as that broker")

// errDisplaced is a peer's errDuplicate about this process.
var errDisplaced = errors.New("it is connected to another process with this broker's id")

// introduction precedes what Config.Introduce gives, in the call and in its reply.
type introduction struct {
	// Process is drawn when the mesh starts.
	Process uint64
	// Duplicate, in a reply, refuses the caller.
	Duplicate bool
}

// Process returns the number that tells this process from another with its id.
func (m *Mesh) Process() uint64 { return m.process }

// Introductions counts the connections that a peer has opened. It rises before any call
// passes on a new one.
func (m *Mesh) Introductions(node int32) uint64 {
	if l := m.link(node); l != nil {
		return l.introductions.Load()
	}
	return 0
}

// IsDuplicate reports whether a peer is alive as another process than this one.
func (m *Mesh) IsDuplicate(node int32, process uint64) bool {
	l := m.link(node)
	return l != nil && m.Alive(node) && l.boundProcess() != process
}

// anyAlive reports whether some peer takes this process for its broker.
func (m *Mesh) anyAlive() bool {
	for node := range *m.links.Load() {
		if m.session(node) != nil {
			return true
		}
	}
	return false
}

func (m *Mesh) introductionTo(node int32, duplicate bool) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, introduction{m.process, duplicate}) // its size is fixed
	return append(data, m.cfg.Introduce(node)...)
}

// accept judges the peer's introduction. No other call may pass before it.
func (l *link) accept(data []byte) error {
	var theirs introduction
	n, err := binary.Decode(data, binary.LittleEndian, &theirs)
	switch {
	case err != nil:
		return fmt.Errorf("its introduction cannot be read: %w", err)
	case theirs.Duplicate:
		return errDisplaced
	}
	if err := l.bind(theirs.Process); err != nil {
		return err
	}
	return l.mesh.cfg.Introduced(l.node, data[n:])
}

// bind makes a process the peer, unless another one is still heard from. Its connections
// then end, so that all of a link's connections are with one process.
func (l *link) bind(process uint64) error {
	l.binding.Lock()
	defer l.binding.Unlock()
	if l.process != process {
		if pinged := l.pinged.Load(); l.session.Load() != nil || pinged != 0 && time.Since(origin)-time.Duration(pinged) < lease {
			return errDuplicate
		}
		for lane := range l.inbound {
			replace(&l.inbound[lane], nil)
		}
		l.process = process
	}
	return nil
}

func (l *link) boundProcess() uint64 {
	l.binding.Lock()
	defer l.binding.Unlock()
	return l.process
}

// introduce makes the first call on a connection that this broker has dialled.
func (l *link) introduce(ctx context.Context, conn net.Conn) error {
	// It goes as a body, which a broker of level 1 takes for no call about a group.
	if err := newFrameWriter(conn).write(ctx, 0, kindIntroduction, nil, [][]byte{l.mesh.introductionTo(l.node, false)}); err != nil {
		return err
	}
	reply, err := readSmallFrame(conn)
	if err != nil {
		return err
	}
	if reply.Kind == kindError {
		return l.bind(0)
	}
	return l.accept(reply.Head)
}

// answerIntroduction takes a connection's first frame, whose header has been read, if it
// is an introduction. After an error the connection must end.
func (l *link) answerIntroduction(ctx context.Context, in *frameReader, size int, out *frameWriter) (introduced bool, err error) {
	if in.kind() != kindIntroduction || size > maxGreetingBytes {
		return false, l.bind(0)
	}
	f, err := in.rest(size)
	if err != nil {
		return false, err
	}
	defer f.release()
	if err = l.accept(f.Body); err != nil && err != errDuplicate {
		return false, err
	}
	if err == nil {
		l.introductions.Add(1)
	}
	return true, errors.Join(err, out.write(ctx, f.id, kindReply, l.mesh.introductionTo(l.node, err != nil), nil))
}
