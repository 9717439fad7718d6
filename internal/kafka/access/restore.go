package access

// Check refuses a stored credential that no password could have given.
func (c Credential) Check(m Mechanism) error {
	if _, err := NewCredential(m, c.Iterations, c.Salt, c.StoredKey); err != nil {
		return err
	}
	if len(c.ServerKey) != len(c.StoredKey) {
		return unacceptable("a server key for %v has %d bytes, not %d", m, len(c.StoredKey), len(c.ServerKey))
	}
	return nil
}

// LockedOutBy reports whether an ACL would take from the client the right to change ACLs.
func (r *Rights) LockedOutBy(a ACL) bool {
	alone := newIndex(stored{ACLs: []ACL{a}})
	return r.User != Admin && alone.sum(r.principal(), r.Addr, Cluster, ClusterName).deny.has(Alter)
}
