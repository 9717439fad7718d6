package access

import "context"

// CheckLogin returns the rights of a user with a password at an IP address. A wrong one is
// ErrWrongPassword, and is slowed like that of any login.
func (g *Gate) CheckLogin(ctx context.Context, user, password, host string) (*Rights, error) {
	return g.checkPassword(ctx, Identify(user, host), password)
}

// Mechanism returns one by which a client that logged in with a password can do so again. A
// user made with Kafka's tools may have only one of the two.
func (r *Rights) Mechanism() Mechanism {
	if _, ok := r.passwords[SHA512]; !ok && r.passwords != nil {
		return SHA256
	}
	return SHA512
}

// DependOnAddress reports whether the same user could have other rights elsewhere.
func (r *Rights) DependOnAddress() bool {
	return r.User != Admin && r.gate.policy().indexed().namesHosts(r.principal(), r.gate.required)
}
