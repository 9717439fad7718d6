package access

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// Limits of a cluster.
const (
	MaxUsers = 10_000
	MaxACLs  = 20_000
)

// Passwords is what is stored of one user.
type Passwords map[Mechanism]Credential

// Policy is a cluster's users, ACLs and quotas. Neither it nor anything that it returns
// may be changed. The zero value has none of them.
type Policy struct {
	stored

	indexing sync.Once // put off, since replaying a log makes many that are never asked
	index    index
}

type stored struct {
	// Secret keys what brokers must agree on and clients must not foresee. The
	// first edit sets it.
	Secret []byte               `json:"secret,omitempty"`
	Users  map[string]Passwords `json:"users,omitempty"`
	ACLs   []ACL                `json:"acls,omitempty"` // sorted
	Quotas *quota.Table         `json:"quotas,omitempty"`
}

// MarshalJSON is for the controller's snapshots.
func (p *Policy) MarshalJSON() ([]byte, error) { return json.Marshal(p.stored) }

// UnmarshalJSON fills a new Policy.
func (p *Policy) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &p.stored) }

// Edit is a change to a Policy. Making it twice is the same as making it once.
type Edit struct {
	Secret    []byte        `json:"secret,omitempty"`
	Passwords []Password    `json:"passwords,omitempty"`
	Add       []ACL         `json:"add,omitempty"`
	Remove    []ACL         `json:"remove,omitempty"`
	Quotas    []quota.Quota `json:"quotas,omitempty"` // from feature level 2
}

// Password sets one of a user's credentials, or with nil removes it. A user
// exists for as long as it has one.
type Password struct {
	User       string      `json:"user"`
	Mechanism  Mechanism   `json:"mechanism"`
	Credential *Credential `json:"credential,omitempty"`
}

// Plan completes an edit for [Policy.With], or says which limit it would pass.
func (p *Policy) Plan(e Edit) (Edit, error) {
	if e.Secret = nil; p.Secret == nil {
		e.Secret = randomBytes(32)
	}
	switch next := p.With(e); {
	case len(next.Users) > MaxUsers:
		return e, kafkaerr.New(kerr.PolicyViolation, "the cluster would have %d users, over the limit of %d", len(next.Users), MaxUsers)
	case len(next.ACLs) > MaxACLs:
		return e, kafkaerr.New(kerr.PolicyViolation, "the cluster would have %d ACLs, over the limit of %d", len(next.ACLs), MaxACLs)
	case next.Quotas.Len() > quota.MaxQuotas:
		return e, kafkaerr.New(kerr.PolicyViolation, "the cluster would have %d quotas, over the limit of %d", next.Quotas.Len(), quota.MaxQuotas)
	}
	return e, nil
}

// With returns the policy that follows from an edit.
func (p *Policy) With(e Edit) *Policy {
	next := &Policy{stored: p.stored}
	next.Quotas = p.Quotas.With(e.Quotas)
	if e.Secret != nil {
		next.Secret = e.Secret
	}
	if len(e.Passwords) > 0 {
		next.Users = make(map[string]Passwords, len(p.Users))
		maps.Copy(next.Users, p.Users)
	}
	for _, change := range e.Passwords {
		passwords := Passwords{}
		maps.Copy(passwords, next.Users[change.User])
		if delete(passwords, change.Mechanism); change.Credential != nil {
			passwords[change.Mechanism] = *change.Credential
		}
		if next.Users[change.User] = passwords; len(passwords) == 0 {
			delete(next.Users, change.User)
		}
	}
	if len(e.Add)+len(e.Remove) > 0 {
		doomed := map[ACL]bool{}
		for _, a := range e.Remove {
			doomed[a] = true
		}
		all := slices.Concat(p.ACLs, e.Add)
		slices.SortFunc(all, compareACLs)
		next.ACLs = slices.DeleteFunc(slices.Compact(all), func(a ACL) bool { return doomed[a] })
	}
	return next
}

func (p *Policy) indexed() *index {
	p.indexing.Do(func() { p.index = newIndex(p.stored) })
	return &p.index
}
