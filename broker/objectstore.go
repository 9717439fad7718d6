package broker

import (
	"context"
	"log/slog"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/connect"
)

// createStoreTimeout bounds how long a start waits for the folder of a store.
const createStoreTimeout = 5 * time.Second

// ObjectStore names the store that holds the old records of tiered topics. All brokers of a
// cluster need the same one. The zero value means none. All fields but Location are for S3.
type ObjectStore struct {
	// Location is a folder, which is made if need be, or s3://BUCKET or s3://BUCKET/PREFIX.
	Location string
	// Endpoint is the server's URL. The default is that in AWS_ENDPOINT_URL_S3 or
	// AWS_ENDPOINT_URL, or else Amazon's.
	Endpoint string
	// Region is the bucket's. The default is that in AWS_REGION or AWS_DEFAULT_REGION,
	// or else to ask the server.
	Region string
	// Addressing says where a request names the bucket: "path", "host", or "auto". That is the
	// default, and means the host for Amazon, Google and Alibaba, and the path for others.
	Addressing string
	// CA is a PEM file of the authorities that sign the server's certificate.
	// The default is the system's.
	CA string
	// CredentialsFile has the lines "access-key = ...", "secret-key = ..." and perhaps
	// "session-token = ...". It may be replaced while the broker runs. The default is
	// AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN.
	CredentialsFile string
	// InstanceRole takes the credentials from the role of the machine, container or pod.
	// Without it, no metadata service is ever asked.
	InstanceRole bool
}

// open returns nil for no store. Only bad settings fail it, since a broker must be able to
// start while its store is down.
func (o ObjectStore) open(ctx context.Context, logger *slog.Logger) (objects.Store, error) {
	if o == (ObjectStore{}) {
		return nil, nil
	}
	store, err := connect.Open(connect.Config(o))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, createStoreTimeout)
	defer cancel()
	if err := objects.Create(ctx, store); err != nil && logger != nil {
		logger.Warn("cannot make the object store's folder", "store", store.String(), "error", err)
	}
	return store, nil
}
