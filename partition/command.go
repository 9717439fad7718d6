package partition

import (
	"fmt"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
)

const commandVersion = formats.PartitionCommand

// command is the data of an entry that takes no offset: the version and kind as
// a byte each, two varints, and any payload.
type command struct {
	kind commandKind
	// For moveStart and moveLocalStart, the new offset. For planCompaction, the plan's end.
	offset int64
	// For planCompaction, the plan's delete horizon. For compacted, the offset of the first
	// tombstone that was kept.
	tombstones int64
	payload    []byte // of the kinds from extensionNote on
}

type commandKind byte

const (
	// barrier changes nothing. Its commit shows that every earlier entry is committed.
	barrier commandKind = iota + 1
	// moveStart raises the log start offset.
	moveStart
	// planCompaction tells every replica to compact. See plan.
	planCompaction
	// compacted is never proposed. A replica writes it over a planCompaction in
	// its own log, as the last step of carrying the plan out.
	compacted
	// extensionNote carries an entry of the Extension.
	extensionNote
	// announceFeed carries the cursor of the Feed batch that follows it.
	announceFeed
	// forgetFeed drops a Feed source's cursor.
	forgetFeed
	// revokeInvitations ends the invitations made so far at this point of the log. It follows an
	// invitation, and so needs feature level 2.
	revokeInvitations
	// moveFeed sets a Feed source's cursor without a batch. It needs feature level 2.
	moveFeed
	// recordObject adds an object in the store to the catalog. It and all that follow need feature level 2.
	recordObject
	// moveLocalStart raises the offset below which records are read from the store.
	moveLocalStart
	// clearCatalog empties the catalog, and raises the log start offset to the local start.
	clearCatalog
	// forgetProducers empties the producer table at the end of a restore.
	forgetProducers

	commandKinds // one more than the last
)

func (c command) encode() []byte {
	return append(codec.Append([]byte{commandVersion, byte(c.kind)}, c.offset, c.tombstones), c.payload...)
}

func decodeCommand(data []byte) (command, error) {
	if len(data) < 2 {
		return command{}, codec.ErrMalformed
	}
	if err := codec.CheckVersion(int64(data[0]), commandVersion); err != nil {
		return command{}, err
	}
	kind := commandKind(data[1])
	if kind < barrier || kind >= commandKinds {
		return command{}, fmt.Errorf("its kind %d is unknown to this build", kind)
	}
	in := codec.NewReader(data[2:])
	c := command{kind: kind, offset: in.Int(), tombstones: in.Int()}
	if kind >= extensionNote {
		c.payload = in.Rest()
	}
	return c, in.Finish()
}
