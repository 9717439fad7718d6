package access

import "slices"

// The ways to log in that are not SASL mechanisms.
const (
	ByCertificate = "CERTIFICATE"
	Anonymously   = Anonymous
)

// Ways has every way to log in.
var Ways = []string{SHA256.String(), SHA512.String(), Plain, OAuthBearer, ByCertificate, Anonymously}

// Logins is the Ways that a listener takes. Nil is all of them, but Anonymously
// only while authentication is off.
type Logins []string

func (l Logins) take(way string) bool { return l == nil || slices.Contains(l, way) }

// Origin is how a connection reaches the broker.
type Origin struct {
	Host      string // the client's IP address
	Encrypted bool
	Insecure  bool // its listener takes tokens from other machines without TLS
	Logins    Logins
}

// Greet returns a connection's rights without SASL, or nil if it has to log in.
// certified is the user of its certificate, if any.
func (g *Gate) Greet(from Origin, certified string) *Rights {
	switch {
	case certified != "" && from.Logins.take(ByCertificate):
		return g.Rights(Identify(certified, from.Host))
	case !g.required:
		return g.Rights(Identify("", from.Host))
	case slices.Contains(from.Logins, Anonymously):
		// With a name, so that whatever binds a user binds it too.
		return g.Rights(Identify(Anonymous, from.Host))
	}
	return nil
}

// Offered returns the names of the SASL mechanisms for a connection.
func (g *Gate) Offered(from Origin) []string {
	names := []string{SHA256.String(), SHA512.String()}
	if from.Encrypted {
		names = append(names, Plain)
	}
	if g.verify != nil && (from.Encrypted || from.Insecure || Identify("", from.Host).Addr.IsLoopback()) {
		names = append(names, OAuthBearer)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !from.Logins.take(name) })
}
