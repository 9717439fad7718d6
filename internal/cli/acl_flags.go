package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

var namedKinds = []access.Kind{access.Topic, access.Group, access.TransactionalID}

func aclHelp() string {
	help := "USER is a name, or '*' for every user. OPERATIONS is 'all', or some of these, separated by commas:\n"
	for _, kind := range slices.Concat(namedKinds, []access.Kind{access.Cluster}) {
		var words []string
		for _, op := range access.Operations[kind] {
			words = append(words, access.Word(op))
		}
		help += fmt.Sprintf("\n  --%-17s %s", access.Word(kind), strings.Join(words, ", "))
	}
	return help
}

// resourceFlags holds --topic, --group, --transactional-id and --cluster.
type resourceFlags struct {
	names   map[access.Kind]*[]string
	cluster bool
}

func newResourceFlags(cmd *cobra.Command) *resourceFlags {
	f := &resourceFlags{names: map[access.Kind]*[]string{}}
	cmd.Flags().SortFlags = false
	for _, kind := range namedKinds {
		usage := fmt.Sprintf("`NAME` of a %s, or '*' for all; may be repeated", strings.ReplaceAll(access.Word(kind), "-", " "))
		f.names[kind] = cmd.Flags().StringArray(access.Word(kind), nil, usage)
	}
	cmd.Flags().BoolVar(&f.cluster, "cluster", false, "the cluster itself")
	return f
}

// resources returns ACLs that have only a kind and a name.
func (f *resourceFlags) resources() (all []access.ACL) {
	for _, kind := range namedKinds {
		for _, name := range *f.names[kind] {
			all = append(all, access.ACL{Kind: kind, Name: name})
		}
	}
	if f.cluster {
		all = append(all, access.ACL{Kind: access.Cluster, Name: access.ClusterName})
	}
	return all
}

// aclFlags holds the parts of an ACL that are flags. The user and the operations are arguments.
type aclFlags struct {
	*resourceFlags
	cmd    *cobra.Command
	prefix bool
	host   string
}

func newACLFlags(cmd *cobra.Command) *aclFlags {
	f := &aclFlags{resourceFlags: newResourceFlags(cmd), cmd: cmd}
	cmd.Flags().BoolVar(&f.prefix, "prefix", false, "treat each NAME as a prefix")
	cmd.Flags().StringVar(&f.host, "host", access.Any, "match only clients at this IP `ADDRESS`, or in a network such as 10.0.0.0/8")
	return f
}

// acls returns an ACL for each resource and each listed operation that applies to it.
// It fails if an operation applies to none of the resources, or a resource gets no ACL.
func (f *aclFlags) acls(user, operations string, deny bool) (acls []admin.ACL, err error) {
	resources := f.resources()
	if len(resources) == 0 {
		return nil, usageError(f.cmd, errors.New("missing --topic, --group, --transactional-id or --cluster"))
	}
	for word := range strings.SplitSeq(operations, ",") {
		op, _ := access.ParseOperation(word)
		before := len(acls)
		for _, r := range resources {
			if op == access.All || slices.Contains(access.Operations[r.Kind], op) {
				acls = append(acls, admin.ACL{
					User: strings.TrimPrefix(user, access.PrincipalPrefix), Operation: admin.Operation(access.Word(op)), Deny: deny, Host: f.host,
					Resource: admin.Resource(access.Word(r.Kind)), Name: r.Name, Prefix: f.prefix && r.Kind != access.Cluster,
				})
			}
		}
		if len(acls) == before {
			return nil, usageError(f.cmd, fmt.Errorf("%q is not an operation on a %s", word, access.Word(resources[0].Kind)))
		}
	}
	for _, r := range resources {
		if !slices.ContainsFunc(acls, func(a admin.ACL) bool { return string(a.Resource) == access.Word(r.Kind) }) {
			return nil, usageError(f.cmd, fmt.Errorf("a %s has none of the operations %q", access.Word(r.Kind), operations))
		}
	}
	return acls, notEmpty(f.cmd.Flags(), "host")
}
