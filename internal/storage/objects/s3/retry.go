package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/minio/minio-go/v7"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

const maxMessageRunes = 400

var errNotS3 = errors.New("the reply is not that of an S3 server; check the endpoint")

// passingCodes are the errors that another attempt may not meet, whatever their status.
// minio-go corrects the region after the last two.
var passingCodes = []string{
	"SlowDown", "InternalError", "RequestTimeout", "OperationAborted", "BadDigest", "IncompleteBody", "ExpiredToken",
	"AuthorizationHeaderMalformed", "InvalidRegion",
}

// final is a failure that another attempt would meet too.
type final struct{ error }

// retry runs attempt until it succeeds, fails for good, or has been tried often enough.
// The retries of minio-go are off, since they stop at a reply's header.
func (s *store) retry(ctx context.Context, verb, key string, attempt func() error) error {
	var last error
	for failures := 1; ctx.Err() == nil; failures++ {
		err := s.keyring.renew(ctx)
		if err == nil {
			err = attempt()
		}
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			break
		}
		if last = s.describe(err); !passing(err) || failures == s.attempts {
			return fmt.Errorf("%s %s/%s: %w", verb, s, key, last)
		}
		notify.Sleep(ctx, s.backoff.Delay(failures), nil)
	}
	if last != nil {
		return fmt.Errorf("%s %s/%s: %w, after: %v", verb, s, key, context.Cause(ctx), last)
	}
	return fmt.Errorf("%s %s/%s: %w", verb, s, key, context.Cause(ctx))
}

func passing(err error) bool {
	if reply, ok := errors.AsType[minio.ErrorResponse](err); ok {
		status := reply.StatusCode
		return slices.Contains(passingCodes, reply.Code) || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
			status >= 500 && status != http.StatusNotImplemented
	}
	_, isFinal := errors.AsType[final](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !isFinal && !untrusted && !errors.Is(err, errNotS3) && !errors.Is(err, http.ErrSchemeMismatch)
}

// describe returns an error that is safe to log and to print. It wraps nothing from the
// network, so a connection that broke does not pass for an object that ended.
func (s *store) describe(err error) error {
	if f, ok := errors.AsType[final](err); ok {
		return f.error
	}
	text := err.Error()
	if failure, ok := errors.AsType[*url.Error](err); ok {
		text = strings.Replace(text, failure.Error(), failure.Err.Error(), 1)
	}
	if reply, ok := errors.AsType[minio.ErrorResponse](err); ok {
		switch {
		case reply.Code == minio.NoSuchKey:
			return objects.ErrNotFound
		case reply.StatusCode == http.StatusRequestedRangeNotSatisfiable:
			return io.ErrUnexpectedEOF
		case strings.Contains(reply.Code, " "): // a status line, with some page as the message
			text = "HTTP status " + reply.Code
		default:
			text = reply.Code + ": " + reply.Error()
		}
		if reply.StatusCode == http.StatusForbidden || reply.Code == "ExpiredToken" {
			if failure := s.keyring.refused(); failure != nil {
				text += " (" + failure.Error() + ")"
			}
		}
	}
	printable := strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s.keyring.hide(text))
	return fmt.Errorf("%.*s", maxMessageRunes, printable)
}
