package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/raftwood/raftwood/broker"
)

const listenerFlag = "listener"

func addListenerFlag(flags *pflag.FlagSet) {
	flags.StringArray(listenerFlag, nil, "a further port for clients, as `NAME=HOST:PORT,KEY=VALUE...` with the keys advertise, tls, "+
		"tls-cert, tls-key, tls-ca, logins and insecure; repeat it, or put ; between listeners")
}

// listenersOf leaves it to the broker to judge the values.
func listenersOf(flags *pflag.FlagSet, allInsecure bool) (all []broker.Listener, err error) {
	given := flags.Lookup(listenerFlag).Value.(pflag.SliceValue).GetSlice()
	for text := range strings.SplitSeq(strings.Join(given, ";"), ";") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		l, err := parseListener(text, allInsecure)
		if err != nil {
			return nil, fmt.Errorf("--%s %q: %w", listenerFlag, text, err)
		}
		all = append(all, l)
	}
	return all, nil
}

func parseListener(text string, allInsecure bool) (l broker.Listener, err error) {
	var logins, insecure string
	options := map[string]*string{
		"advertise": &l.Advertise, "tls": &l.TLS, "tls-cert": &l.Cert, "tls-key": &l.Key, "tls-ca": &l.CA, "logins": &logins, "insecure": &insecure,
	}
	for i, part := range strings.Split(text, ",") {
		key, value, _ := strings.Cut(part, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch option := options[strings.ReplaceAll(strings.ToLower(key), "_", "-")]; {
		case i == 0 && value == "":
			return l, errors.New("it must start with NAME=HOST:PORT")
		case i == 0:
			l.Name, l.Listen = key, value
		case option == nil:
			return l, fmt.Errorf("%q is none of advertise, tls, tls-cert, tls-key, tls-ca, logins and insecure; put + between logins, and ; between listeners", key)
		case value == "":
			return l, fmt.Errorf("%s needs =VALUE", key)
		case *option != "":
			return l, fmt.Errorf("%s is given twice", key)
		default:
			*option = value
		}
	}
	if logins != "" {
		for way := range strings.SplitSeq(logins, "+") {
			l.Logins = append(l.Logins, strings.TrimSpace(way))
		}
	}
	if insecure != "" {
		if l.Insecure, err = strconv.ParseBool(strings.ToLower(insecure)); err != nil {
			return l, errors.New("insecure must be true or false")
		}
		if allInsecure && !l.Insecure {
			return l, errors.New("insecure=false cannot undo --insecure, which is for every port")
		}
	}
	return l, nil
}
