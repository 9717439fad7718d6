package inspect

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
)

// The kinds of failure. Package admin exports and describes them.
var (
	ErrNotFound    = errors.New("it does not exist")
	ErrExists      = errors.New("it exists already")
	ErrInUse       = errors.New("it has live members")
	ErrDenied      = errors.New("access is denied")
	ErrInvalid     = errors.New("the request is not valid")
	ErrUnsupported = errors.New("the cluster does not support this")
	ErrUnavailable = errors.New("the cluster is unavailable")
	ErrIncomplete  = errors.New("the answer is incomplete")
)

// Classify returns an error that reads as err does, and also matches the kind of its cause.
func Classify(err error) error {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.GroupIDNotFound, kerr.TransactionalIDNotFound, kerr.ResourceNotFound, kerr.BrokerIDNotRegistered:
		return Mark(ErrNotFound, err)
	case kerr.TopicAlreadyExists:
		return Mark(ErrExists, err)
	case kerr.NonEmptyGroup, kerr.GroupSubscribedToTopic:
		return Mark(ErrInUse, err)
	case kerr.UnsupportedVersion, kerr.SecurityDisabled:
		return Mark(ErrUnsupported, err)
	}
	switch {
	case client.Denied(err) || errors.As(err, new(*client.RefusedError)):
		return Mark(ErrDenied, err)
	case client.Transient(err):
		return Mark(ErrUnavailable, err)
	case code != nil && code != kerr.UnknownServerError:
		return Mark(ErrInvalid, err)
	}
	return err
}

// Mark returns an error that reads as err does, and also matches kind. An error has
// one kind, so it returns err itself if that has one, or is nil.
func Mark(kind, err error) error {
	if _, has := errors.AsType[marked](err); has || err == nil {
		return err
	}
	return marked{err, kind}
}

type marked struct {
	error
	kind error
}

func (m marked) Unwrap() error { return m.error }

func (m marked) Is(target error) bool { return target == m.kind }
