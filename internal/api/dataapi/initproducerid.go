package dataapi

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/wire"
)

// producerIDWait is below any client's request timeout, so that it retries
// rather than reconnects.
const producerIDWait = 5 * time.Second

// initProducerID gives a new id even to a producer that names its last one, as
// Kafka does outside transactions.
func (b Backend) initProducerID(ctx context.Context, _ wire.Client, req *kmsg.InitProducerIDRequest) kmsg.Response {
	refuse := func(code *kerr.Error) kmsg.Response {
		return &kmsg.InitProducerIDResponse{ErrorCode: code.Code, ProducerID: -1, ProducerEpoch: -1}
	}
	if req.TransactionalID != nil {
		return refuse(kerr.TransactionalIDAuthorizationFailed) // which clients take as final
	}
	ctx, cancel := context.WithTimeout(ctx, producerIDWait)
	defer cancel()
	id, err := b.NextProducerID(ctx)
	if err != nil {
		return refuse(kerr.CoordinatorLoadInProgress) // which every client retries
	}
	return &kmsg.InitProducerIDResponse{ProducerID: id}
}
