// Package txnmsg holds the messages of two-phase commit: version 6 of InitProducerId (KIP-939),
// which kmsg lacks, and the tagged fields that Raftwood adds to Kafka's messages.
package txnmsg

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// TwoPhaseVersion is the first version of InitProducerId with two-phase commit.
const TwoPhaseVersion = 6

// InitRequest is InitProducerId, in versions 0 to 6.
type InitRequest struct {
	kmsg.InitProducerIDRequest
	// Enable2PC exempts the producer's transactions from timeouts.
	Enable2PC bool
	// KeepPrepared keeps an open transaction for the new producer to end, instead of aborting it.
	KeepPrepared bool
}

// Key implements kmsg.Request, also on nil.
func (*InitRequest) Key() int16 { return kmsg.InitProducerID.Int16() }

// MaxVersion implements kmsg.Request.
func (*InitRequest) MaxVersion() int16 { return TwoPhaseVersion }

// SetVersion never lowers a request for two-phase commit, since an older version would abort the
// prepared transaction.
func (r *InitRequest) SetVersion(version int16) {
	if r.Version = version; r.Enable2PC || r.KeepPrepared {
		r.Version = TwoPhaseVersion
	}
}

// ResponseKind implements kmsg.Request.
func (r *InitRequest) ResponseKind() kmsg.Response {
	resp := &InitResponse{OngoingID: -1, OngoingEpoch: -1}
	resp.Default()
	resp.Version = r.Version
	return resp
}

// AppendTo implements kmsg.Request.
func (r *InitRequest) AppendTo(dst []byte) []byte {
	if r.Version < TwoPhaseVersion {
		return r.InitProducerIDRequest.AppendTo(dst)
	}
	dst = kbin.AppendCompactNullableString(dst, r.TransactionalID)
	dst = kbin.AppendInt32(dst, r.TransactionTimeoutMillis)
	dst = kbin.AppendInt16(kbin.AppendInt64(dst, r.ProducerID), r.ProducerEpoch)
	dst = kbin.AppendBool(kbin.AppendBool(dst, r.Enable2PC), r.KeepPrepared)
	return appendTags(dst, &r.UnknownTags)
}

// ReadFrom implements kmsg.Request.
func (r *InitRequest) ReadFrom(src []byte) error {
	if r.Version < TwoPhaseVersion {
		return r.InitProducerIDRequest.ReadFrom(src)
	}
	b := kbin.Reader{Src: src}
	r.TransactionalID, r.TransactionTimeoutMillis = b.CompactNullableString(), b.Int32()
	r.ProducerID, r.ProducerEpoch = b.Int64(), b.Int16()
	r.Enable2PC, r.KeepPrepared = b.Bool(), b.Bool()
	r.UnknownTags = readTags(&b)
	return b.Complete()
}

// InitResponse answers an InitRequest.
type InitResponse struct {
	kmsg.InitProducerIDResponse
	// OngoingID and OngoingEpoch are those under which the kept transaction was written, or -1.
	OngoingID    int64
	OngoingEpoch int16
}

// MaxVersion implements kmsg.Response.
func (*InitResponse) MaxVersion() int16 { return TwoPhaseVersion }

// RequestKind implements kmsg.Response.
func (r *InitResponse) RequestKind() kmsg.Request {
	return &InitRequest{InitProducerIDRequest: kmsg.InitProducerIDRequest{Version: r.Version}}
}

// AppendTo implements kmsg.Response.
func (r *InitResponse) AppendTo(dst []byte) []byte {
	if r.Version < TwoPhaseVersion {
		return r.InitProducerIDResponse.AppendTo(dst)
	}
	dst = kbin.AppendInt16(kbin.AppendInt32(dst, r.ThrottleMillis), r.ErrorCode)
	dst = kbin.AppendInt16(kbin.AppendInt64(dst, r.ProducerID), r.ProducerEpoch)
	dst = kbin.AppendInt16(kbin.AppendInt64(dst, r.OngoingID), r.OngoingEpoch)
	return appendTags(dst, &r.UnknownTags)
}

// ReadFrom implements kmsg.Response.
func (r *InitResponse) ReadFrom(src []byte) error {
	if r.Version < TwoPhaseVersion {
		return r.InitProducerIDResponse.ReadFrom(src)
	}
	b := kbin.Reader{Src: src}
	r.ThrottleMillis, r.ErrorCode = b.Int32(), b.Int16()
	r.ProducerID, r.ProducerEpoch = b.Int64(), b.Int16()
	r.OngoingID, r.OngoingEpoch = b.Int64(), b.Int16()
	r.UnknownTags = readTags(&b)
	return b.Complete()
}

func appendTags(dst []byte, tags *kmsg.Tags) []byte {
	return tags.AppendEach(kbin.AppendUvarint(dst, uint32(tags.Len())))
}

func readTags(b *kbin.Reader) (tags kmsg.Tags) {
	for left := b.Uvarint(); left > 0 && b.Ok(); left-- {
		tags.Set(b.Uvarint(), b.Span(int(b.Uvarint())))
	}
	return tags
}
