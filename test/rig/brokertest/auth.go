package brokertest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// Password is that of admin, and of every user that AddUser makes.
const Password = "correct horse battery"

// StartWithAuth is Start with authentication on.
func StartWithAuth(t testing.TB) *broker.Cluster {
	t.Helper()
	return StartWith(t, broker.ClusterConfig{AdminPassword: Password})
}

// As makes a client log in with Password.
func As(user string) kgo.Opt {
	return kgo.SASL(scram.Auth{User: user, Pass: Password}.AsSha512Mechanism())
}

// Allow returns ACLs for AddUser or Grant. A name such as "orders*" is a prefix.
func Allow(kind access.Kind, name string, ops ...access.Operation) (acls []access.ACL) {
	prefixed := name != access.Any && strings.HasSuffix(name, "*")
	if prefixed {
		name = strings.TrimSuffix(name, "*")
	}
	for _, op := range ops {
		acls = append(acls, access.ACL{Kind: kind, Name: name, Prefixed: prefixed, Host: access.Any, Operation: op})
	}
	return acls
}

// AddUser makes a user with some ACLs, as admin and without TLS.
func AddUser(t testing.TB, addrs []string, user string, acls ...[]access.ACL) {
	t.Helper()
	admin := Client(t, addrs, As(access.Admin))
	defer admin.Close()
	SetPassword(t, admin, user, Password)
	Grant(t, admin, user, acls...)
}

// SetPassword makes a user, or changes its password.
func SetPassword(t testing.TB, admin kmsg.Requestor, user, password string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	resp, err := access.PasswordRequest(user, password).RequestWith(ctx, admin)
	if err == nil {
		err = kerr.ErrorForCode(resp.Results[0].ErrorCode)
	}
	if err != nil {
		t.Fatalf("setting the password of %s: %v", user, err)
	}
}

// Grant gives a user ACLs.
func Grant(t testing.TB, admin kmsg.Requestor, user string, acls ...[]access.ACL) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	req := kmsg.NewPtrCreateACLsRequest()
	for _, a := range slices.Concat(acls...) {
		a.User = user
		req.Creations = append(req.Creations, a.Creation())
	}
	resp, err := req.RequestWith(ctx, admin)
	if err != nil {
		t.Fatalf("giving %s ACLs: %v", user, err)
	}
	for _, r := range resp.Results {
		if r.ErrorCode != 0 {
			t.Fatalf("giving %s ACLs: %s", user, *r.ErrorMessage)
		}
	}
}
