package dataapi_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestOldConsumersAreToldOfATopicsZstd(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, map[string]string{"compression.type": "zstd"})
	tp.write(0, plain(t, "a"))
	req := tp.fetchRequest(0)
	req.Version = 9
	wantCode(t, "version 9", tp.fetch(req)[0].ErrorCode, kerr.UnsupportedCompressionType)
	req.Version = 10
	wantValues(t, tp.fetch(req)[0], "a")
}
