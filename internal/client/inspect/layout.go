package inspect

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// Layout returns the brokers' roles and the moves under way. Like Decommission,
// it needs a client that knows Raftwood's own requests.
func Layout(ctx context.Context, cl *kgo.Client) (clustermsg.Layout, error) {
	return askLayout(ctx, cl, new(clustermsg.LayoutRequest), "cannot describe the cluster")
}

// Decommission begins or cancels the drain of a broker, and returns the layout after that.
func Decommission(ctx context.Context, cl *kgo.Client, broker int32, cancel bool) (clustermsg.Layout, error) {
	subject := fmt.Sprint("cannot decommission broker ", broker)
	if cancel {
		subject = "cannot cancel"
	}
	return askLayout(ctx, cl, &clustermsg.DecommissionRequest{Broker: &broker, Cancel: cancel}, subject)
}

func askLayout(ctx context.Context, cl *kgo.Client, req kmsg.Request, subject string) (clustermsg.Layout, error) {
	resp, err := askCluster(ctx, cl, req, subject)
	return resp.Layout, err
}

func askCluster(ctx context.Context, cl *kgo.Client, req kmsg.Request, subject string) (*clustermsg.Response, error) {
	answer, err := cl.Request(ctx, req)
	if err != nil {
		return new(clustermsg.Response), Refusal(subject, err, "")
	}
	resp := answer.(*clustermsg.Response)
	return resp, ResponseError(subject, resp.ErrorCode, resp.ErrorMessage)
}
