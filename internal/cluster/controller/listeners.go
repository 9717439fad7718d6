package controller

import (
	"net"
	"strconv"
	"strings"
)

// Listeners is what clients are told of a broker's named listeners, written as
// NAME://HOST:PORT,... It is text so that a Broker can be compared and copied.
type Listeners string

// With adds a listener. Neither its name nor its address may hold a comma.
func (l Listeners) With(name, addr string) Listeners {
	return Listeners(strings.TrimPrefix(string(l)+","+name+"://"+addr, ","))
}

// Names returns the listeners' names.
func (l Listeners) Names() (names []string) {
	for entry := range strings.SplitSeq(string(l), ",") {
		if name, _, ok := strings.Cut(entry, "://"); ok {
			names = append(names, name)
		}
	}
	return names
}

// On returns the broker with the Host and Port that clients of a listener are
// told, or false if it has none there. The empty name is the default listener.
func (b Broker) On(listener string) (Broker, bool) {
	if listener == "" {
		return b, b.Host != ""
	}
	b.Host, b.Port = "", 0
	for entry := range strings.SplitSeq(string(b.Listeners), ",") {
		if name, addr, _ := strings.Cut(entry, "://"); name == listener {
			host, digits, _ := net.SplitHostPort(addr)
			port, _ := strconv.ParseUint(digits, 10, 16)
			b.Host, b.Port = host, int32(port)
		}
	}
	return b, b.Host != ""
}

// On applies [Broker.On] to brokers, and leaves out those that lack the listener.
func On(listener string, brokers []Broker) []Broker {
	reached := make([]Broker, 0, len(brokers))
	for _, b := range brokers {
		if b, ok := b.On(listener); ok {
			reached = append(reached, b)
		}
	}
	return reached
}
