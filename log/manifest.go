package log

import (
	"bytes"
	"encoding/binary"
	"errors"
	"syscall"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	manifestName = "manifest"
	sumBytes     = 4
)

var manifestMagic = [4]byte{'R', 'W', 'L', 'G'}

type manifestHeader struct {
	Magic   [4]byte
	Version uint32
	Salt    uint32
}

// manifest lists a log's segments. It records the last one as empty, since only
// that one's file and the mark know how far it has grown.
type manifest struct {
	salt     uint32
	segments []summary
}

func (m manifest) encode() []byte {
	// Append fails only for types that have no fixed size.
	buf, _ := binary.Append(nil, le, manifestHeader{manifestMagic, formatVersion, m.salt})
	buf, _ = binary.Append(buf, le, m.segments)
	return le.AppendUint32(buf, Checksum(buf))
}

func (l *Log) decodeManifest(data []byte) (manifest, error) {
	var header manifestHeader
	if len(data) < binary.Size(header)+sumBytes || !bytes.HasPrefix(data, manifestMagic[:]) {
		return manifest{}, l.damaged(manifestName, "not a manifest")
	}
	body := data[:len(data)-sumBytes]
	if Checksum(body) != le.Uint32(data[len(body):]) {
		return manifest{}, l.damaged(manifestName, "wrong checksum")
	}
	n, err := binary.Decode(body, le, &header)
	if err != nil {
		return manifest{}, err
	}
	if header.Version != formatVersion {
		return manifest{}, unknownVersion(l.path(manifestName), header.Version)
	}
	body, size := body[n:], binary.Size(summary{})
	if len(body) == 0 || len(body)%size != 0 {
		return manifest{}, l.damaged(manifestName, "wrong length")
	}
	m := manifest{salt: header.Salt, segments: make([]summary, len(body)/size)}
	if _, err := binary.Decode(body, le, m.segments); err != nil {
		return manifest{}, err
	}
	if !m.consistent() {
		return manifest{}, l.damaged(manifestName, "the segments do not fit together")
	}
	return m, nil
}

func (m manifest) consistent() bool {
	sealed, last := m.segments[:len(m.segments)-1], m.segments[len(m.segments)-1]
	for i, s := range sealed {
		next := m.segments[i+1]
		if s.End.NextIndex <= s.FirstIndex || s.End.NextIndex != next.FirstIndex ||
			s.End.NextOffset < s.FirstOffset || s.End.NextOffset != next.FirstOffset ||
			s.End.Position < 0 || s.Points < 0 || s.Points > s.End.Position/headerBytes {
			return false
		}
	}
	return m.segments[0].FirstOffset >= 0 && last == emptySummary(last.ID, last.FirstIndex, last.FirstOffset)
}

func (l *Log) readManifest() (manifest, error) {
	data, err := vfs.ReadFile(l.fs, l.path(manifestName))
	if err != nil {
		return manifest{}, err
	}
	return l.decodeManifest(data)
}

// summaries returns what a manifest needs of sealed segments. The caller holds manifestMu.
func summaries(sealed []*segment) []summary {
	list := make([]summary, len(sealed), len(sealed)+1)
	for i, s := range sealed {
		list[i] = s.summary
	}
	return list
}

// commit durably replaces the manifest with one that names the new segment
// created, whose contents must be durable. After an error, either the log is as
// before and created is deleted, or the log has failed. The caller holds manifestMu.
func (l *Log) commit(sealed []summary, last, created *segment) error {
	m := manifest{l.salt, append(sealed, emptySummary(last.ID, last.FirstIndex, last.FirstOffset))}
	// The new file must not be lost in a crash that the new manifest survives.
	if err := l.fs.SyncDir(l.dir); err != nil {
		return l.fail(err)
	}
	if err := vfs.Replace(l.fs, l.path(manifestName), m.encode()); errors.Is(err, syscall.EIO) {
		return l.fail(err) // the one error after which a rename may have happened
	} else if err != nil {
		return errors.Join(err, l.removeSegments(created))
	}
	if err := l.fs.SyncDir(l.dir); err != nil {
		return l.fail(err)
	}
	return nil
}
