package accessapi

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
)

// filter picks ACLs as Kafka's does: nil matches anything, and "*" only itself.
type filter kmsg.DeleteACLsRequestFilter

func (f filter) check() error {
	if f.ResourceType == kmsg.ACLResourceTypeUnknown || f.ResourcePatternType == kmsg.ACLResourcePatternTypeUnknown ||
		f.Operation == kmsg.ACLOperationUnknown || f.PermissionType == kmsg.ACLPermissionTypeUnknown {
		return invalid("the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

func (f filter) matches(a access.ACL) bool {
	if f.Principal != nil {
		if user, ok := strings.CutPrefix(*f.Principal, access.PrincipalPrefix); !ok || user != a.User {
			return false
		}
	}
	return (f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == a.Kind) &&
		(f.Host == nil || *f.Host == a.Host) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == a.Permission()) &&
		f.matchesName(a)
}

func (f filter) matchesName(a access.ACL) bool {
	switch f.ResourcePatternType {
	case kmsg.ACLResourcePatternTypeMatch:
		return f.ResourceName == nil || a.Covers(*f.ResourceName)
	case kmsg.ACLResourcePatternTypeAny, a.Pattern():
		return f.ResourceName == nil || *f.ResourceName == a.Name
	}
	return false
}
