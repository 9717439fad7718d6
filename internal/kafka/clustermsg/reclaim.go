package clustermsg

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ReclaimKey is the API key of ReclaimRequest.
const ReclaimKey = 21040

// ReclaimRequest lets the cluster remove the objects that it has kept since it was copied, restored or
// recovered. It is answered once that is recorded.
type ReclaimRequest struct{ versioned }

func (*ReclaimRequest) Key() int16                  { return ReclaimKey }
func (*ReclaimRequest) AppendTo(to []byte) []byte   { return append(to, "{}"...) }
func (*ReclaimRequest) ReadFrom(b []byte) error     { return json.Unmarshal(b, new(struct{})) }
func (*ReclaimRequest) ResponseKind() kmsg.Response { return &Response{key: ReclaimKey} }
