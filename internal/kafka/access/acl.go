// Package access decides who a client is and what it may do.
//
// A [Policy] is the cluster's users and ACLs at one moment. A broker's [Gate]
// checks logins against the newest one, and hands out [Rights], which consult
// the newest one each time they are asked. Nothing here does I/O.
package access

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

type (
	// Kind is a kind of resource.
	Kind = kmsg.ACLResourceType
	// Operation is what can be done to a resource.
	Operation = kmsg.ACLOperation
)

// The kinds of resource.
const (
	Topic           = kmsg.ACLResourceTypeTopic
	Group           = kmsg.ACLResourceTypeGroup
	Cluster         = kmsg.ACLResourceTypeCluster
	TransactionalID = kmsg.ACLResourceTypeTransactionalId
)

// The operations.
const (
	All             = kmsg.ACLOperationAll
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
	TwoPhaseCommit  = Operation(15) // which kmsg lacks
)

const (
	// Admin is the user to whom no ACL applies.
	Admin = "admin"
	// Anonymous is the user, in ACLs, of a client that has not had to log in.
	Anonymous = "ANONYMOUS"
	// ClusterName is the name of the one resource of kind Cluster.
	ClusterName = "kafka-cluster"
	// Any stands for every user, host or literal name.
	Any = "*"
	// PrincipalPrefix comes before a user's name in Kafka's requests.
	PrincipalPrefix = "User:"

	maxUserBytes     = 255
	maxResourceBytes = 1024
)

// Operations lists those that mean something for each kind. Callers must not change it.
var Operations = map[Kind][]Operation{
	Topic:           {Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs},
	Group:           {Read, Delete, Describe, DescribeConfigs, AlterConfigs},
	Cluster:         {Create, Alter, Describe, kmsg.ACLOperationClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite},
	TransactionalID: {Write, Describe, TwoPhaseCommit},
}

// Word spells one of Kafka's constants for people, as in "describe-configs".
func Word[T interface{ String() string }](constant T) string {
	name := constant.String()
	if op, ok := any(constant).(Operation); ok {
		name = operationName(op)
	}
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}

// ACL allows or denies one operation.
type ACL struct {
	Kind      Kind
	Name      string
	Prefixed  bool
	User      string
	Host      string // Any, an IP address, or a network
	Operation Operation
	Deny      bool
}

// Pattern is Prefixed as the protocol has it.
func (a ACL) Pattern() kmsg.ACLResourcePatternType {
	if a.Prefixed {
		return kmsg.ACLResourcePatternTypePrefixed
	}
	return kmsg.ACLResourcePatternTypeLiteral
}

// Permission is Deny as the protocol has it.
func (a ACL) Permission() kmsg.ACLPermissionType {
	if a.Deny {
		return kmsg.ACLPermissionTypeDeny
	}
	return kmsg.ACLPermissionTypeAllow
}

// Covers reports whether the ACL bears on the resource of its kind with that name.
func (a ACL) Covers(name string) bool {
	if a.Prefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == Any
}

// Concerns reports whether the ACL bears on a user.
func (a ACL) Concerns(user string) bool {
	named, _ := commonNames(a.User)
	return a.User == user || a.User == Any || a.Deny && slices.Contains(named, user)
}

func compareACLs(a, b ACL) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern(), b.Pattern()),
		cmp.Compare(a.User, b.User), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission(), b.Permission()))
}

// Check refuses an ACL that no cluster can hold. [Gate.CheckNew] refuses more.
func (a ACL) Check() error {
	_, staging := delaymsg.Target(a.Name)
	_, hostErr := parseHosts(a.Host)
	switch {
	case Operations[a.Kind] == nil:
		return invalid("an ACL is for a topic, a group, a transactional id or the cluster")
	case a.Name == "" || len(a.Name) > maxResourceBytes || !utf8.ValidString(a.Name):
		return invalid("an ACL needs a resource name of 1 to %d bytes of UTF-8", maxResourceBytes)
	case a.Kind == Cluster && (a.Name != ClusterName || a.Prefixed):
		return invalid("the cluster's resource has the literal name %s", ClusterName)
	case a.Kind == Topic && staging:
		return invalid("%s", stagingRule)
	case a.Operation < All || a.Operation > IdempotentWrite && a.Operation != TwoPhaseCommit:
		return invalid("an ACL cannot have the operation %s", Word(a.Operation))
	case hostErr != nil:
		return invalid("host %.100q is not *, an IP address or a network such as 10.0.0.0/8", a.Host)
	case a.User == Admin && a.Deny:
		return invalid("nothing can be denied to %s", Admin)
	case a.User != Any && !isUserName(a.User):
		return invalid("an ACL is for * or for a user: %s", userNameRule)
	}
	return nil
}

const (
	stagingRule  = "a staging topic has no ACLs of its own: those of the topic that it feeds apply"
	userNameRule = "a user's name is 1 to 255 bytes of UTF-8, without control characters or spaces at its ends, and is not *"
)

func isUserName(name string) bool {
	return name != "" && name != Any && len(name) <= maxUserBytes && utf8.ValidString(name) &&
		strings.TrimSpace(name) == name && !slices.ContainsFunc([]rune(name), unicode.IsControl)
}

// parseHosts returns the zero Prefix for Any.
func parseHosts(host string) (netip.Prefix, error) {
	if host == Any {
		return netip.Prefix{}, nil
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	network, err := netip.ParsePrefix(host)
	if err == nil && network.Addr().Is4In6() { // which would contain no client, since theirs are unmapped
		return network.Addr().Unmap().Prefix(network.Bits() - 96)
	}
	return network, err
}

func invalid(format string, args ...any) error {
	return kafkaerr.New(kerr.InvalidRequest, format, args...)
}
