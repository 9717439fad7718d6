package rules_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func tryLogin(t *testing.T, addr, user, password string) error {
	return wiretest.Dial(t, addr).Login(scram.Auth{User: user, Pass: password}.AsSha512Mechanism())
}

func TestAChangeOfPasswordEndsConnectionsOnEveryBroker(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWithAuth(t).Addrs()
	s, far := visit(t, addrs[0]), visit(t, addrs[2])
	own := s.user("changer", allow(access.Cluster, access.ClusterName, access.Alter))
	s.user("leaver")
	s.user("stayer")
	changer, leaver, stayer := far.login("changer"), far.login("leaver"), far.login("stayer")

	s.expect(own, access.PasswordRequest("changer", "another password"), nil)
	own.AwaitClose()
	changer.AwaitClose()
	s.must(tryLogin(t, addrs[1], "changer", "another password"))
	s.expect(s.admin, &kmsg.AlterUserSCRAMCredentialsRequest{
		Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "leaver", Mechanism: 1}, {Name: "leaver", Mechanism: 2}},
	}, nil)
	leaver.AwaitClose()
	for _, user := range []string{"changer", "leaver"} {
		if err := tryLogin(t, addrs[1], user, brokertest.Password); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("the old password of %s gave %v", user, err)
		}
	}
	s.expect(stayer, new(kmsg.DescribeClusterRequest), nil)
}

func TestTurningAuthenticationOnAndReplacingALostPassword(t *testing.T) {
	t.Parallel()
	var log journal
	cfg := broker.ClusterConfig{Size: 1, Dir: t.TempDir(), Logger: log.logger()}
	cluster := brokertest.StartWith(t, cfg)
	s := &site{T: t, addr: cluster.Addrs()[0], cl: brokertest.Client(t, cluster.Addrs()), admin: wiretest.Dial(t, cluster.Addrs()[0])}
	restart := func(adminPassword string) {
		s.must(cluster.Close())
		cfg.Auth, cfg.AdminPassword = true, adminPassword
		cluster = brokertest.StartWith(t, cfg)
		s.addr = cluster.Addrs()[0]
	}
	refused := func(user, password string) {
		t.Helper()
		if err := tryLogin(t, s.addr, user, password); !errors.Is(err, kerr.SaslAuthenticationFailed) || strings.Contains(err.Error(), password) {
			t.Errorf("logging in as %s gave %v", user, err)
		}
	}
	s.topic("old")
	set := access.PasswordRequest("app", brokertest.Password)
	s.expect(s.admin, set, nil)
	s.grant("app", allow(access.Topic, "old", write))
	s.expect(s.admin, access.PasswordRequest(access.Admin, "planted password"), kerr.UnacceptableCredential)
	s.expect(s.login("app"), about("old", kmsg.Fetch, 12), nil)

	restart("the lost password")
	s.must(tryLogin(t, s.addr, access.Admin, "the lost password"))
	s.retryUntilOK(s.login("app"), about("old", kmsg.Produce, 9))
	s.expect(s.login("app"), about("old", kmsg.Fetch, 12), denied)

	restart("the new password")
	s.must(tryLogin(t, s.addr, access.Admin, "the new password"))
	refused(access.Admin, "the lost password")
	restart("")
	refused(access.Admin, "the new password")
	refused(brokertest.Password, "app") // the two mixed up
	s.must(cluster.Close())

	kept := log.String()
	if !strings.Contains(kept, "refused a login") || !strings.Contains(kept, "denied a request") {
		t.Errorf("the log tells of no refusal:\n%s", kept)
	}
	s.must(filepath.WalkDir(cfg.Dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			var content []byte
			content, err = os.ReadFile(path)
			kept += strings.TrimRight(string(content), "\x00")
		}
		return err
	}))
	encoded := base64.StdEncoding.EncodeToString
	if !strings.Contains(kept, encoded(set.Upsertions[0].Salt)) {
		t.Fatal("the search does not even find the salt")
	}
	for _, secret := range []string{brokertest.Password, "the lost password", "the new password", string(set.Upsertions[0].SaltedPassword)} {
		if strings.Contains(kept, secret) || strings.Contains(kept, encoded([]byte(secret))) {
			t.Errorf("%q is in the log or the data folder", secret)
		}
	}
}

func TestBadCredentialsAreRefused(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	sound := access.PasswordRequest("faulty", brokertest.Password).Upsertions
	for _, c := range []struct {
		want  *kerr.Error
		spoil func(*upsertion)
	}{
		{kerr.UnacceptableCredential, func(u *upsertion) { u.Iterations = 4095 }},
		{kerr.UnacceptableCredential, func(u *upsertion) { u.Iterations = 16385 }},
		{kerr.UnacceptableCredential, func(u *upsertion) { u.Salt = nil }},
		{kerr.UnacceptableCredential, func(u *upsertion) { u.SaltedPassword = []byte("short") }},
		{kerr.UnsupportedSaslMechanism, func(u *upsertion) { u.Mechanism = 3 }},
		{kerr.DuplicateResource, func(u *upsertion) { *u = sound[0] }},
	} {
		req := &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: slices.Clone(sound)}
		c.spoil(&req.Upsertions[1])
		s.expect(s.admin, req, c.want)
	}
	for _, name := range []string{"", "*", " padded", "line\nbreak", "\xff", strings.Repeat("x", 256)} {
		req := &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: slices.Clone(sound[:1])}
		req.Upsertions[0].Name = name
		s.expect(s.admin, req, kerr.UnacceptableCredential)
	}
	s.expect(s.admin, names{user: "faulty"}.request(kmsg.DescribeUserSCRAMCredentials, 0), kerr.ResourceNotFound)
	s.expect(s.admin, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "faulty", Mechanism: 1}}}, kerr.ResourceNotFound)

	// As another client salts it, with a name that SCRAM must escape.
	_, err := kadm.NewClient(s.cl).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "a=b,c", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "pässword"}})
	s.must(errors.Join(err, tryLogin(t, shared, "a=b,c", "pässword")))
}

func TestBadACLsAreRefused(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	type creation = kmsg.CreateACLsRequestCreation
	sound := access.ACL{Kind: access.Topic, Name: "t", User: "unlucky", Host: access.Any, Operation: read, Deny: true}.Creation()
	for _, spoil := range []func(*creation){
		func(c *creation) { c.ResourceType = kmsg.ACLResourceTypeAny },
		func(c *creation) { c.ResourceType = kmsg.ACLResourceTypeDelegationToken },
		func(c *creation) { c.ResourceType = -1 },
		func(c *creation) { c.ResourceType = access.Cluster },
		func(c *creation) { c.ResourceName = "" },
		func(c *creation) { c.ResourceName = "\xff" },
		func(c *creation) { c.ResourceName = strings.Repeat("x", 1025) },
		func(c *creation) { c.ResourceName = "__delay.t" },
		func(c *creation) { c.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch },
		func(c *creation) { c.Principal = "unlucky" },
		func(c *creation) { c.Principal = "User:" },
		func(c *creation) { c.Principal = "User:admin" },
		func(c *creation) { c.Principal = "User:CN=x,O=y" },
		func(c *creation) { c.ResourceName = "t*" },
		func(c *creation) { c.Host = "localhost" },
		func(c *creation) { c.Host = "" },
		func(c *creation) { c.Operation = kmsg.ACLOperationAny },
		func(c *creation) { c.Operation = 100 },
		func(c *creation) { c.PermissionType = kmsg.ACLPermissionTypeAny },
	} {
		spoilt := sound
		spoil(&spoilt)
		results := s.expect(s.admin, &kmsg.CreateACLsRequest{Version: 3, Creations: []creation{spoilt, sound}}, kerr.InvalidRequest).(*kmsg.CreateACLsResponse).Results
		if results[1].ErrorCode != 0 {
			t.Errorf("%+v spoils its neighbour", spoilt)
		}
	}
	s.expect(s.admin, &kmsg.DeleteACLsRequest{Version: 3, Filters: make([]kmsg.DeleteACLsRequestFilter, 1)}, kerr.InvalidRequest)
	s.expect(s.admin, &kmsg.DeleteACLsRequest{Version: 3, Filters: slices.Repeat([]kmsg.DeleteACLsRequestFilter{anyACL()}, 1001)}, kerr.InvalidRequest)
}

func TestACLFilters(t *testing.T) {
	t.Parallel()
	s := visit(t, shared)
	s.grant("sieve", allow(access.Topic, "ab", read), allow(access.Topic, "ab*", read), allow(access.Topic, "a*", write), allow(access.Topic, "*", read), allow(access.Group, "ab", read))
	for pattern, want := range map[kmsg.ACLResourcePatternType]string{
		kmsg.ACLResourcePatternTypeLiteral:  "[LITERAL ab]",
		kmsg.ACLResourcePatternTypePrefixed: "[PREFIXED ab]",
		kmsg.ACLResourcePatternTypeAny:      "[LITERAL ab PREFIXED ab]",
		kmsg.ACLResourcePatternTypeMatch:    "[LITERAL * PREFIXED a LITERAL ab PREFIXED ab]",
	} {
		var got []any
		for _, r := range s.expect(s.admin, &kmsg.DescribeACLsRequest{
			Version: 3, ResourceType: access.Topic, ResourceName: new("ab"), ResourcePatternType: pattern, Principal: new("User:sieve"),
			Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}, nil).(*kmsg.DescribeACLsResponse).Resources {
			got = append(got, r.ResourcePatternType, r.ResourceName)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%v: got %v, want %s", pattern, got, want)
		}
	}
	writes := anyACL()
	writes.Principal, writes.Operation = new("User:sieve"), write
	removed := s.expect(s.admin, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{writes}}, nil).(*kmsg.DeleteACLsResponse).Results[0].MatchingACLs
	if len(removed) != 1 || removed[0].ResourceName != "a" {
		t.Errorf("removed %+v", removed)
	}
}
