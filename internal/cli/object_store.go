package cli

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/connect"
)

const objectStoreFlag = "object-store"

// storeFlags are the flags that name an object store. None holds a secret, since anyone
// can list a process's arguments.
type storeFlags struct {
	flags *pflag.FlagSet
	store broker.ObjectStore
}

// addStoreFlags ends the help of --object-store with purpose.
func addStoreFlags(flags *pflag.FlagSet, purpose string) *storeFlags {
	f := &storeFlags{flags: flags}
	flags.StringVar(&f.store.Location, objectStoreFlag, "", "`LOCATION`, a folder or s3://BUCKET/PREFIX, "+purpose)
	flags.StringVar(&f.store.Endpoint, "s3-endpoint", "", "`URL` of the S3 server (default: $AWS_ENDPOINT_URL, or Amazon's)")
	flags.StringVar(&f.store.Region, "s3-region", "", "`REGION` of the bucket (default: $AWS_REGION, or ask the server)")
	flags.StringVar(&f.store.Addressing, "s3-addressing", "", "`WHERE` requests name the bucket: path, host or auto (default: auto)")
	flags.StringVar(&f.store.CA, "s3-ca", "", "`FILE` of the authority that signs the S3 server's certificate (default: the system's)")
	flags.StringVar(&f.store.CredentialsFile, "s3-credentials", "", "`FILE` with access-key and secret-key (default: $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY)")
	flags.BoolVar(&f.store.InstanceRole, "s3-instance-role", false, "take S3 credentials from the role of this machine, container or pod")
	return f
}

// config returns the zero value if no store is named. An empty flag is refused, or an unset
// shell variable would choose no store, or Amazon's.
func (f *storeFlags) config() (broker.ObjectStore, error) {
	err := notEmpty(f.flags, objectStoreFlag, "s3-endpoint", "s3-region", "s3-addressing", "s3-ca", "s3-credentials")
	if err == nil && f.store.Location == "" && f.store != (broker.ObjectStore{}) {
		err = errors.New("the --s3 flags need --object-store s3://BUCKET")
	}
	return f.store, err
}

// open returns a store that must be named, and must exist.
func (f *storeFlags) open() (objects.Store, error) {
	cfg, err := f.config()
	if err != nil {
		return nil, err
	}
	if cfg.Location == "" {
		return nil, errors.New("missing --object-store, a folder or s3://BUCKET/PREFIX")
	}
	return connect.Open(connect.Config(cfg))
}

// create is open, but makes a folder that is missing.
func (f *storeFlags) create(ctx context.Context) (objects.Store, error) {
	store, err := f.open()
	if err != nil {
		return nil, err
	}
	return store, objects.Create(ctx, store)
}
