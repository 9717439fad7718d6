package node

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// maxListeners limits a broker's named listeners.
const maxListeners = 8

var (
	listenerName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)
	listenerHost = regexp.MustCompile(`^[\w.:%-]{1,253}$`)
)

// Listener is broker.Listener, which describes its fields.
type Listener struct {
	Name              string
	Listen, Advertise string
	TLS               string
	Cert, Key, CA     string
	Logins            []string
	Insecure          bool
}

// clientPort is a port for clients: the default one, or a named listener.
type clientPort struct {
	name     string // empty for the default one
	logins   access.Logins
	insecure bool
	socket   net.Listener // nil until it is opened
	listen   string
	tls      *certs.Broker
	// What clients are told. port is 0 until it is opened, if that is the bound one.
	host string
	port uint16
}

// Addr returns the address that clients are told.
func (c *clientPort) Addr() string { return net.JoinHostPort(c.host, strconv.Itoa(int(c.port))) }

func planPort(listen, advertise string) (*clientPort, error) {
	host, _, err := net.SplitHostPort(listen)
	if err != nil {
		return nil, fmt.Errorf("listen address %q is not HOST:PORT", listen)
	}
	c := &clientPort{listen: listen, host: host}
	if advertise != "" {
		c.host, c.port, err = splitReachable("advertised", advertise)
	} else if wildcard(host) {
		err = fmt.Errorf("listen address %s names no host that clients could connect to: give an address to advertise", listen)
	}
	return c, err
}

func (c *clientPort) open() error {
	socket, err := bind("clients", c.listen)
	if err != nil {
		return err
	}
	c.port = cmp.Or(c.port, uint16(socket.Addr().(*net.TCPAddr).Port))
	c.socket = c.tls.ListenForClients(socket)
	return nil
}

func (c *clientPort) forServer() wire.Listener {
	return wire.Listener{Listener: c.socket, Name: c.name, Logins: c.logins, Insecure: c.insecure}
}

func (c *clientPort) anonymous() bool { return slices.Contains(c.logins, access.Anonymously) }

// protocol is Kafka's name for what the port asks of clients. login is whether authentication is on.
func (c *clientPort) protocol(login bool) string {
	name := "PLAINTEXT"
	if c.tls != nil {
		name = "SSL"
	}
	byCertificate := c.tls.Mutual() && (c.logins == nil || slices.Contains(c.logins, access.ByCertificate))
	if login && !c.anonymous() && !byCertificate {
		name = "SASL_" + name
	}
	return name
}

// planListener checks a named listener and reads its certificates. earlier has the other ports.
func (g Guard) planListener(l Listener, earlier []*clientPort) (*clientPort, error) {
	c, err := planPort(l.Listen, l.Advertise)
	if err != nil {
		return nil, err
	}
	c.name, c.insecure = strings.ToLower(l.Name), l.Insecure || g.Insecure
	switch {
	case !listenerName.MatchString(c.name) || c.name == "default":
		return nil, errors.New(`a name is a letter and up to 31 more letters, digits, - or _, and is not "default"`)
	case !listenerHost.MatchString(c.host):
		return nil, fmt.Errorf("%.300q is not a host name or an IP address", c.host)
	case slices.ContainsFunc(earlier, func(other *clientPort) bool { return other.name == c.name }):
		return nil, errors.New("another listener has that name")
	case c.port != 0 && slices.ContainsFunc(earlier, func(other *clientPort) bool { return other.Addr() == c.Addr() }):
		return nil, fmt.Errorf("another listener advertises %s", c.Addr())
	}
	files, err := g.listenerTLS(l)
	if err != nil {
		return nil, err
	}
	if c.logins, err = g.listenerLogins(l.Logins, files); err != nil {
		return nil, err
	}
	// It does not turn authentication on by itself, which would shut out the clients of the other ports.
	if !g.Login && (files.Mutual || c.logins != nil && !slices.Equal(c.logins, access.Logins{access.Anonymously})) {
		return nil, errors.New("it takes logins, but authentication is off, so no ACL would restrict its users: turn authentication on")
	}
	g.Insecure = c.insecure
	if err := g.check(ExposedError{Port: "client", Address: l.Listen, Listener: c.name}, g.Login && !c.anonymous() || files.Mutual); err != nil {
		return nil, err
	}
	if slices.Contains(c.logins, access.OAuthBearer) && g.check(ExposedError{Address: l.Listen}, files.Cert != "") != nil {
		return nil, errors.New("off loopback, the login oauthbearer needs TLS, or an insecure listener behind a proxy that ends TLS")
	}
	c.tls, err = certs.Open(files, []string{c.host}, false, g.Logger)
	return c, err
}

// listenerTLS takes from the broker's TLS whatever a listener does not say.
func (g Guard) listenerTLS(l Listener) (certs.Config, error) {
	files := g.TLS
	if l.Cert != "" || l.Key != "" {
		files.Cert, files.Key = l.Cert, l.Key
	}
	files.CA = cmp.Or(l.CA, files.CA)
	switch mode := strings.ToLower(l.TLS); mode {
	case "":
	case "off":
		if l.Cert+l.Key+l.CA != "" {
			return files, errors.New("its TLS is off, but it names TLS files")
		}
		return certs.Config{}, nil
	case "on", "mutual":
		if files.Mutual = mode == "mutual"; files.Cert == "" {
			return files, errors.New("TLS needs a certificate and its key, of the listener or of the broker")
		}
	default:
		return files, fmt.Errorf("its TLS is %.50q, and must be on, off or mutual", l.TLS)
	}
	return files, nil
}

// listenerLogins refuses a way to log in that could never work.
func (g Guard) listenerLogins(ways []string, files certs.Config) (logins access.Logins, err error) {
	for _, given := range ways {
		switch way := strings.ToUpper(given); {
		case !slices.Contains(access.Ways, way):
			return nil, fmt.Errorf("the login %.50q is none of %s", given, strings.ToLower(strings.Join(access.Ways, ", ")))
		case way == access.Plain && files.Cert == "":
			return nil, errors.New("the login plain needs TLS")
		case way == access.ByCertificate && files.CA == "":
			return nil, errors.New("the login certificate needs TLS with an authority (CA)")
		case way == access.OAuthBearer && !g.Tokens:
			return nil, errors.New("the login oauthbearer needs an OAuth issuer")
		default:
			logins = append(logins, way)
		}
	}
	return logins, nil
}
