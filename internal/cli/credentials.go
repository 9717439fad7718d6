package cli

import (
	"fmt"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
)

// credentialFlag is --credentials.
type credentialFlag struct {
	flags       *pflag.FlagSet
	path        string
	credentials *credentials.Credentials // set by load
}

func (f *credentialFlag) addTo(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.path, "credentials", "", "`FILE` with a login and TLS settings (default: the RAFTWOOD_CLIENT_ variables)")
}

// load reads the file only once, since it may be a pipe.
func (f *credentialFlag) load() (err error) {
	if f.credentials != nil {
		return nil
	}
	if f.flags != nil {
		if err := notEmpty(f.flags, "credentials"); err != nil {
			return err
		}
	}
	f.credentials, err = credentials.Load(f.path)
	return err
}

func (f *credentialFlag) options() ([]kgo.Opt, error) {
	if err := f.load(); err != nil {
		return nil, err
	}
	return client.Secure(f.credentials)
}

// withHint tells someone who gave no credentials at all how to give them.
func (f *credentialFlag) withHint(refusal error) error {
	if client.HasCredentials(f.credentials) {
		return refusal
	}
	return fmt.Errorf("%w; give --credentials FILE, or set RAFTWOOD_CLIENT_CREDENTIALS", refusal)
}
