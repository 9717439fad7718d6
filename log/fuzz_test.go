package log

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

const sampleEntries = 2*pointGapEntries + 3

// sampleFiles builds a log of one sealed segment and an empty one. Its salt is
// fixed, so that the fuzzer's findings hold in every process.
func sampleFiles() map[string][]byte {
	l := &Log{salt: 1}
	sealed := segment{summary: emptySummary(1, 1, 0)}
	var data []byte
	for index := range uint64(sampleEntries) {
		e := testEntry(index+1, 2)
		data = append(appendHeader(data, &e, false, l.seed(1), sealed.End.Position), e.Data...)
		sealed.add(&e, false)
	}
	next := testEntry(sampleEntries+1, 2)
	marked := appendPlaced(nil, l.salt, 0, &mark{Segment: 1, Head: 1})
	return map[string][]byte{
		manifestName:             manifest{l.salt, []summary{sealed.summary, emptySummary(2, next.Index, next.Offset)}}.encode(),
		markName:                 marked,
		fileName(1, dataSuffix):  data,
		fileName(1, indexSuffix): appendPoints(nil, sealed.recent, 0, l.seed(1)),
		fileName(2, dataSuffix):  append(appendHeader(nil, &next, false, l.seed(2), 0), next.Data...),
	}
}

// fuzzFile replaces one file of a log. Whatever it holds, the log must refuse it
// or serve only sound entries in order. The fuzzer cannot guess checksums, so in
// half of the runs resum puts them right, which lets it reach what lies behind them.
func fuzzFile(f *testing.F, name string, resum func(l *Log, data []byte)) {
	files := sampleFiles()
	good := files[name]
	f.Add(good, false)
	f.Add(good[:len(good)/2], false)
	f.Add([]byte{}, false)
	f.Add(bytes.Repeat([]byte{0xff}, len(good)), true)
	for position := 4; position < min(len(good), 128); position += 7 {
		data := bytes.Clone(good)
		data[position] ^= 0x80
		f.Add(data, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, fixSums bool) {
		if data = bytes.Clone(data); fixSums {
			resum(&Log{salt: 1}, data)
		}
		dir := t.TempDir()
		for file, contents := range files {
			if file == name {
				contents = data
			}
			must(t, os.WriteFile(filepath.Join(dir, file), contents, 0o600))
		}
		refused := func(err error) bool {
			if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, errUnknownVersion) {
				t.Fatal(err)
			}
			return err != nil
		}
		l, err := Open(Config{FS: faultfs.New(t.TempDir(), 1), Dir: dir})
		if refused(err) {
			return
		}
		defer l.Close()
		var v View
		defer v.Release()
		for from := uint64(0); from <= sampleEntries+1; from += 11 {
			refused(l.ReadIndex(&v, from, all, 10))
			for _, e := range v.Entries {
				if e.Index < from || e.Sum != Checksum(e.Data) {
					t.Fatalf("a read from %d gave %+v", from, e)
				}
			}
		}
		_, _, err = l.FindTime(1050, 0)
		refused(err)
		if !refused(l.Verify(context.Background(), nil)) && name == fileName(1, indexSuffix) && !fixSums {
			if entries, err := readAll(l); err != nil || len(entries) != sampleEntries+1 {
				t.Fatalf("a bad index left %d entries, %v", len(entries), err)
			}
		}
	})
}

func resumHeaders(id uint64) func(*Log, []byte) {
	return func(l *Log, data []byte) {
		for at := 0; at+headerBytes <= len(data); at += headerBytes + int(le.Uint32(data[at+8:])) {
			le.PutUint32(data[at:], placedChecksum(l.seed(id), int64(at), data[at+4:at+headerBytes]))
		}
	}
}

func FuzzSealedSegment(f *testing.F) { fuzzFile(f, fileName(1, dataSuffix), resumHeaders(1)) }

func FuzzLastSegment(f *testing.F) { fuzzFile(f, fileName(2, dataSuffix), resumHeaders(2)) }

func FuzzIndex(f *testing.F) {
	fuzzFile(f, fileName(1, indexSuffix), func(l *Log, data []byte) {
		for at := 0; at+pointBytes <= len(data); at += pointBytes {
			le.PutUint32(data[at:], placedChecksum(l.seed(1), int64(at), data[at+4:at+pointBytes]))
		}
	})
}

func FuzzManifest(f *testing.F) {
	fuzzFile(f, manifestName, func(_ *Log, data []byte) {
		if n := len(data) - sumBytes; n >= 0 {
			le.PutUint32(data[n:], Checksum(data[:n]))
		}
	})
}

func FuzzMark(f *testing.F) {
	fuzzFile(f, markName, func(l *Log, data []byte) {
		if len(data) >= markBytes {
			le.PutUint32(data, placedChecksum(l.salt, 0, data[4:markBytes]))
		}
	})
}
