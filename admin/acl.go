package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

// Resource is a kind of thing that an ACL guards.
type Resource string

// The kinds of resource. A queue is a group.
const (
	OnTopic           Resource = "topic"
	OnGroup           Resource = "group"
	OnTransactionalID Resource = "transactional-id"
	OnCluster         Resource = "cluster"
)

// Operation is what an ACL allows or denies.
type Operation string

// The operations, as in Kafka.
const (
	OpAll             Operation = "all"
	OpRead            Operation = "read"
	OpWrite           Operation = "write"
	OpCreate          Operation = "create"
	OpDelete          Operation = "delete"
	OpAlter           Operation = "alter"
	OpDescribe        Operation = "describe"
	OpDescribeConfigs Operation = "describe-configs"
	OpAlterConfigs    Operation = "alter-configs"
	OpClusterAction   Operation = "cluster-action"
	OpIdempotentWrite Operation = "idempotent-write"
	OpTwoPhaseCommit  Operation = "two-phase-commit"
)

// An ACL allows a user one operation on some resources, or denies it.
type ACL struct {
	User      string    `json:"user"` // or "*" for every user
	Operation Operation `json:"operation"`
	Resource  Resource  `json:"resource"`
	Name      string    `json:"name"`   // or "*" for all; the cluster needs none
	Prefix    bool      `json:"prefix"` // Name is the start of the names
	Host      string    `json:"host"`   // an IP address or a network; empty or "*" for any
	Deny      bool      `json:"deny"`   // a denial overrides all that allows
}

// String describes the ACL, as in "allow alice: read on topic orders".
func (a ACL) String() string {
	resource := string(a.Resource) + " " + inspect.Printable(a.Name)
	if a.Resource == OnCluster {
		resource = "the cluster"
	} else if a.Prefix {
		resource = fmt.Sprintf("every %s that starts with %s", a.Resource, inspect.Printable(a.Name))
	}
	stored := a.stored()
	if stored.Host != access.Any {
		resource += ", from " + inspect.Printable(a.Host)
	}
	return fmt.Sprintf("%s %s: %s on %s", access.Word(stored.Permission()), inspect.Printable(a.User), a.Operation, resource)
}

// Concerns reports whether the ACL bears on a user, by name or as one of many.
func (a ACL) Concerns(user string) bool { return a.stored().Concerns(user) }

// Covers reports whether the ACL bears on a resource, by name or as one of many.
func (a ACL) Covers(resource Resource, name string) bool {
	if resource == OnTopic { // a staging topic has the ACLs of its target topic
		name, _ = delaymsg.Target(name)
	}
	return a.Resource == resource && (resource == OnCluster || a.stored().Covers(name))
}

// stored has an unknown kind or operation where a has a wrong word.
func (a ACL) stored() access.ACL {
	kind, _ := kmsg.ParseACLResourceType(string(a.Resource))
	op, _ := access.ParseOperation(string(a.Operation))
	if kind == access.Cluster {
		a.Name = cmp.Or(a.Name, access.ClusterName)
	}
	return access.ACL{Kind: kind, Name: a.Name, Prefixed: a.Prefix, User: a.User, Host: cmp.Or(a.Host, access.Any), Operation: op, Deny: a.Deny}
}

func parsedACL(m kmsg.DeleteACLsResponseResultMatchingACL) ACL {
	return ACL{
		User: strings.TrimPrefix(m.Principal, access.PrincipalPrefix), Operation: Operation(access.Word(m.Operation)),
		Resource: Resource(access.Word(m.ResourceType)), Name: m.ResourceName, Prefix: m.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed,
		Host: m.Host, Deny: m.PermissionType == kmsg.ACLPermissionTypeDeny,
	}
}

// checkNew also refuses an ACL that is valid but surely a mistake. Other tools can
// create such ACLs, so they can still be removed.
func checkNew(a access.ACL) error {
	switch err := a.Check(); {
	case err != nil:
		return err
	case a.Operation != access.All && !slices.Contains(access.Operations[a.Kind], a.Operation):
		return fmt.Errorf("%q is not an operation on a %s", access.Word(a.Operation), access.Word(a.Kind))
	case a.Name == access.Any && !a.Prefixed:
	case strings.HasSuffix(a.Name, "*"):
		return fmt.Errorf("%q is not a pattern: give the start of the names with --prefix or ACL.Prefix, or '*' alone for all", a.Name)
	case a.Kind == access.Topic && !a.Prefixed:
		return topicname.Check(a.Name)
	}
	return nil
}
