package access

import "github.com/twmb/franz-go/pkg/kmsg"

// PasswordRequest sets a user's password for every mechanism at once. The
// password itself is not in it.
func PasswordRequest(user, password string) *kmsg.AlterUserSCRAMCredentialsRequest {
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, m := range Mechanisms {
		salt, salted := m.saltAnew(password)
		req.Upsertions = append(req.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name: user, Mechanism: int8(m), Iterations: usualIterations, Salt: salt, SaltedPassword: salted,
		})
	}
	return req
}

// Creation is the ACL as CreateACLs takes it.
func (a ACL) Creation() kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: a.Kind, ResourceName: a.Name, ResourcePatternType: a.Pattern(),
		Principal: PrincipalPrefix + a.User, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission(),
	}
}
