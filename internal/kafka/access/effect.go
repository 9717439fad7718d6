package access

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

var principalType = regexp.MustCompile(`(?i)^(User|Group):`)

// CheckNew refuses an ACL that is malformed, or that would not do what it says
// in this cluster. Those that are stored already are not held to it.
func (g *Gate) CheckNew(a ACL, level formats.Level) error {
	if err := a.Check(); err != nil {
		return err
	}
	if err := a.checkTarget(); err != nil {
		return err
	}
	if g.policy().Users[a.User] == nil {
		if err := a.checkUser(); err != nil {
			return err
		}
	}
	switch {
	case a.Operation == TwoPhaseCommit && level < formats.Level2:
		return kafkaerr.RequireLevel(level, formats.Level2, "an ACL for two-phase commit")
	case g.required || !a.Deny:
		return nil
	case a.User != Any && a.User != Anonymous:
		return invalid("authentication is off, so a client need not say that it is %.100q: deny * or %s, or turn authentication on first", a.User, Anonymous)
	case a.Kind == Cluster && (a.Operation == All || a.Operation == Alter):
		return invalid("authentication is off, so every client must be able to remove an ACL, which takes alter on the cluster: turn authentication on first")
	}
	return kafkaerr.RequireLevel(level, formats.Level2, "a denial while authentication is off")
}

// CheckQuotaUser refuses, as the user of a new quota, a name that is surely meant as something else.
func (g *Gate) CheckQuotaUser(name string) error {
	switch _, isSubject := commonNames(name); {
	case g.policy().Users[name] != nil:
	case isSubject:
		return invalid("a certificate's user is its common name (CN), not the subject %.100q", name)
	case principalType.MatchString(name):
		return invalid("there is no user %.100q: a quota takes the user's name alone", name)
	case strings.Contains(name, Any):
		return invalid("there is no user %.100q, and that is not a pattern: a quota is for one user, or for the default", name)
	}
	return nil
}

// Flaws counts the stored ACLs that do not do what they say, and explains the
// first few. It returns nil if there are none.
func (p *Policy) Flaws() error {
	const explained = 5
	var causes []string
	flawed := 0
	for _, a := range p.ACLs {
		if err := p.flaw(a); err != nil {
			if flawed++; flawed <= explained {
				causes = append(causes, fmt.Sprintf("%s %.100q %s on %s %.100q (%v)", Word(a.Permission()), a.User, Word(a.Operation), Word(a.Kind), a.Name, err))
			}
		}
	}
	if flawed == 0 {
		return nil
	}
	return fmt.Errorf("%d of the ACLs cannot work as written: %s", flawed, strings.Join(causes, "; "))
}

func (p *Policy) flaw(a ACL) error {
	if err := a.checkTarget(); err != nil || p.Users[a.User] != nil {
		return err
	}
	if users, _ := commonNames(a.User); a.Deny && len(users) > 0 && !slices.Contains(users, Admin) {
		return nil // the index has it under those names
	}
	return a.checkUser()
}

// checkUser refuses a name that is surely meant as something other than a user's.
func (a ACL) checkUser() error {
	switch users, isSubject := commonNames(a.User); {
	case len(users) > 0:
		return invalid("a certificate's user is its common name, not its subject: write %s%s", PrincipalPrefix, users[0])
	case isSubject:
		return invalid("a certificate's user is its common name (CN), and the subject %.100q has none", a.User)
	case principalType.MatchString(a.User):
		return invalid("there is no user %.100q: an ACL is for one user, or for *", a.User)
	case a.User != Any && strings.Contains(a.User, Any):
		return invalid("there is no user %.100q, and that is not a pattern: an ACL is for one user, or for *", a.User)
	}
	return nil
}

// checkTarget refuses an ACL that no request could meet. It lets an allowance
// have an operation of another kind, as Kafka does, since that may imply describe.
func (a ACL) checkTarget() error {
	hosts, _ := parseHosts(a.Host)
	switch {
	case hosts.IsSingleIP() && (hosts.Addr().IsUnspecified() || hosts.Addr().IsMulticast()):
		return invalid("no client has the address %s: write * for every host", a.Host)
	case a.Deny && a.Operation != All && !slices.Contains(Operations[a.Kind], a.Operation):
		return invalid("%s is not an operation on a %s", Word(a.Operation), Word(a.Kind))
	case a.Deny && a.Operation == IdempotentWrite:
		return invalid("whoever may write to a topic may do so idempotently: deny write on the topics")
	case a.Name == Any && !a.Prefixed:
		return nil
	case strings.HasSuffix(a.Name, Any) && (a.Deny || a.Kind == Topic):
		return invalid("%.100q is not a pattern: make the start of the names a prefix, or give * alone for all", a.Name)
	case a.Kind != Topic:
		return nil
	case a.Prefixed && len(a.Name) > len("__") && strings.HasPrefix(delaymsg.Staging(""), a.Name):
		return invalid("%s", stagingRule)
	case a.Prefixed && strings.Trim(a.Name, ".") == "": // which starts names, though it is none
		return nil
	}
	if err := topicname.Check(a.Name); err != nil {
		return invalid("no topic can match: %v", err)
	}
	return nil
}
