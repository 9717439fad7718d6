package access

import (
	"cmp"
	"net/netip"
	"slices"
)

// operationSet has a bit for each Operation, as in Kafka's responses.
type operationSet int32

const everything operationSet = -1

func (s operationSet) has(op Operation) bool { return s&(1<<op) != 0 }

// index arranges a policy so that a decision takes a few map look-ups, however
// many ACLs there are, and allocates nothing.
type index struct {
	users    map[string]*grants
	everyone *grants
	denies   bool // some ACL is a denial
	// hostBound has the users, and Any, with an ACL for some hosts only. The
	// value says whether one of those is a denial.
	hostBound map[string]bool
	// usual is how most passwords are salted, for decoys to copy.
	usual map[Mechanism]salting
}

type salting struct{ iterations, saltBytes int }

// grants is one user's ACLs, by kind. Nil has none.
type grants [TransactionalID + 1]struct {
	wildcard          []grant
	literal, prefixed map[string][]grant
	prefixBytes       []int // the lengths of the keys of prefixed, ascending
}

type grant struct {
	hosts       netip.Prefix // zero for any
	allow, deny operationSet
}

func newIndex(s stored) index {
	x := index{users: map[string]*grants{}, hostBound: map[string]bool{}, usual: map[Mechanism]salting{}}
	for _, a := range s.ACLs {
		x.add(a.User, a)
		if a.Deny && s.Users[a.User] == nil {
			// No new ACL can name a certificate's subject, but a stored denial must bind.
			users, _ := commonNames(a.User)
			for _, user := range users {
				x.add(user, a)
			}
		}
	}
	x.everyone = x.users[Any]
	for _, m := range Mechanisms {
		x.usual[m] = usualSalting(s.Users, m)
	}
	return x
}

func (x *index) add(user string, a ACL) {
	if x.users[user] == nil {
		x.users[user] = new(grants)
	}
	x.users[user].add(a)
	if x.denies = x.denies || a.Deny; a.Host != Any {
		x.hostBound[user] = x.hostBound[user] || a.Deny
	}
}

// namesHosts reports whether a user's rights may depend on its address, by
// denials or else also by allowances.
func (x *index) namesHosts(user string, allowances bool) bool {
	return slices.ContainsFunc([]string{user, Any}, func(name string) bool {
		denial, bound := x.hostBound[name]
		return denial || bound && allowances
	})
}

func usualSalting(users map[string]Passwords, m Mechanism) salting {
	counts := map[salting]int{}
	for _, passwords := range users {
		if c, ok := passwords[m]; ok {
			counts[salting{c.Iterations, len(c.Salt)}]++
		}
	}
	usual := salting{usualIterations, saltBytes}
	for s, n := range counts { // every broker must break a tie alike
		if cmp.Or(cmp.Compare(n, counts[usual]), cmp.Compare(s.iterations, usual.iterations), cmp.Compare(s.saltBytes, usual.saltBytes)) > 0 {
			usual = s
		}
	}
	return usual
}

func (g *grants) add(a ACL) {
	k := &g[a.Kind]
	if k.literal == nil {
		k.literal, k.prefixed = map[string][]grant{}, map[string][]grant{}
	}
	switch {
	case a.Prefixed:
		k.prefixed[a.Name] = merge(k.prefixed[a.Name], a)
		if at, known := slices.BinarySearch(k.prefixBytes, len(a.Name)); !known {
			k.prefixBytes = slices.Insert(k.prefixBytes, at, len(a.Name))
		}
	case a.Name == Any:
		k.wildcard = merge(k.wildcard, a)
	default:
		k.literal[a.Name] = merge(k.literal[a.Name], a)
	}
}

// merge adds an ACL to the grants for its resource, joining it to the last if that has the same hosts.
func merge(list []grant, a ACL) []grant {
	hosts, _ := parseHosts(a.Host)
	if len(list) == 0 || list[len(list)-1].hosts != hosts {
		list = append(list, grant{hosts: hosts})
	}
	last, ops := &list[len(list)-1], operationSet(1<<a.Operation)
	if a.Operation == All {
		ops = everything
	}
	if a.Deny {
		last.deny |= ops
		return list
	}
	if ops&(1<<Read|1<<Write|1<<Delete|1<<Alter) != 0 {
		ops |= 1 << Describe
	}
	if ops.has(AlterConfigs) {
		ops |= 1 << DescribeConfigs
	}
	last.allow |= ops
	return list
}

// sum joins the ACLs that bear on a user at an address and on a resource.
func (x *index) sum(user string, addr netip.Addr, kind Kind, name string) (sum grant) {
	x.users[user].collect(&sum, addr, kind, name)
	x.everyone.collect(&sum, addr, kind, name)
	return sum
}

func (g grant) allowed() operationSet { return g.allow &^ g.deny }

func (g *grants) collect(sum *grant, addr netip.Addr, kind Kind, name string) {
	if g == nil {
		return
	}
	k := &g[kind]
	sum.include(k.wildcard, addr)
	sum.include(k.literal[name], addr)
	for _, n := range k.prefixBytes {
		if n > len(name) {
			break
		}
		sum.include(k.prefixed[name[:n]], addr)
	}
}

func (g *grant) include(list []grant, addr netip.Addr) {
	for _, other := range list {
		if !other.hosts.IsValid() || other.hosts.Contains(addr) {
			g.allow, g.deny = g.allow|other.allow, g.deny|other.deny
		}
	}
}

// allowsSome reports whether there can be a topic to which the user may do op.
func (x *index) allowsSome(user string, addr netip.Addr, op Operation) bool {
	const unnamed = "\x00" // ends a name that no literal ACL has
	allows := func(name string) bool { return x.sum(user, addr, Topic, name).allowed().has(op) }
	for _, g := range []*grants{x.users[user], x.everyone} {
		if g == nil {
			continue
		}
		for name := range g[Topic].literal {
			if allows(name) {
				return true
			}
		}
		for prefix := range g[Topic].prefixed {
			if allows(prefix + unnamed) {
				return true
			}
		}
	}
	return allows(unnamed)
}
