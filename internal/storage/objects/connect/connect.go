// Package connect opens the object store that a user has named.
package connect

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/s3"
)

// Config names a store. Its fields are those of broker.ObjectStore, which describes them.
type Config struct {
	Location        string
	Endpoint        string
	Region          string
	Addressing      string
	CA              string
	CredentialsFile string
	InstanceRole    bool
}

// scheme also matches a URL that lacks a slash, which must not become a local folder.
var scheme = regexp.MustCompile(`^(?i:s3:|[a-z][a-z0-9+.-]*:/)/*`)

// Open returns the store that cfg names. It does not reach the store, which may be down.
// Its errors quote no URL, since one may hold a password.
func Open(cfg Config) (objects.Store, error) {
	if store, ok := registered.Load(cfg.Location); ok {
		return store.(objects.Store), nil
	}
	switch start := scheme.FindString(cfg.Location); {
	case cfg.Location == "":
		return nil, errors.New("the object store has no location")
	case strings.EqualFold(start, "s3://"):
		return cfg.openS3(cfg.Location[len(start):])
	case start != "":
		return nil, fmt.Errorf("an object store is a folder's path or s3://BUCKET/PREFIX, and cannot begin with %s", start)
	case cfg != Config{Location: cfg.Location}:
		return nil, fmt.Errorf("the object store %q is a folder, but has settings for S3; write s3://BUCKET/PREFIX", cfg.Location)
	case strings.HasPrefix(cfg.Location, "~/"):
		return nil, errors.New("only a shell knows ~, so write the object store's whole path")
	}
	dir, err := filepath.Abs(cfg.Location)
	if err != nil {
		return nil, fmt.Errorf("the object store's folder: %w", err)
	}
	return objects.Folder(dir), nil
}

func (cfg Config) openS3(path string) (_ objects.Store, err error) {
	if strings.ContainsAny(path, "@:?") {
		return nil, errors.New("an S3 location is s3://BUCKET/PREFIX, without credentials, a host or options; those have their own settings")
	}
	c := s3.Config{Region: cmp.Or(cfg.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")), Addressing: strings.ToLower(cfg.Addressing)}
	c.Bucket, c.Prefix, _ = strings.Cut(strings.TrimRight(path, "/"), "/")
	if c.Endpoint, err = cfg.endpoint(); err != nil {
		return nil, err
	}
	if cfg.CA != "" {
		if c.Endpoint.Scheme != "https" {
			return nil, errors.New("an authority is given for S3, but its endpoint is not https")
		}
		if c.Authorities, err = certs.ReadAuthorities(cfg.CA); err != nil {
			return nil, fmt.Errorf("the authority for S3: %w", err)
		}
	}
	if c.Keys, err = cfg.keys(); err != nil {
		return nil, err
	}
	return s3.Open(c)
}

func (cfg Config) endpoint() (*url.URL, error) {
	text := cmp.Or(cfg.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com")
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || *u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return nil, errors.New("the S3 endpoint must be https://HOST[:PORT] or http://HOST[:PORT], without credentials or a path")
	}
	return u, nil
}

func (cfg Config) keys() (s3.Source, error) {
	switch {
	case cfg.InstanceRole && cfg.CredentialsFile != "":
		return nil, errors.New("S3 is given both a file of credentials and the instance role; keep one")
	case cfg.InstanceRole:
		return s3.FromRole(), nil
	case cfg.CredentialsFile != "":
		return s3.FromFile(cfg.CredentialsFile)
	}
	return s3.FromEnvironment()
}
