package access

import (
	"encoding/hex"
	"regexp"
	"strings"
)

var (
	// subjectStart matches a distinguished name, as Kafka or OpenSSL writes one.
	subjectStart = regexp.MustCompile(`(?i)^/?(CN|OU?|C|L|ST?|DC|UID|STREET|SERIALNUMBER|E|EMAILADDRESS|(OID\.)?\d+(\.\d+)+) *=`)
	// attribute matches one of its parts. A value is in quotes, or escapes as in RFC 4514.
	attribute = regexp.MustCompile(`([\w.]+) *= *(?:"((?:\\.|[^"\\])*)"|((?:\\.|[^,;+\\])*))`)
	escape    = regexp.MustCompile(`\\([[:xdigit:]]{2}|.)`)
)

// commonNames returns the CNs in a name that is written as a certificate's
// subject, which is how Kafka names the certificate's holder.
func commonNames(name string) (users []string, isSubject bool) {
	if !subjectStart.MatchString(name) {
		return nil, false
	}
	if name[0] == '/' {
		name = strings.NewReplacer(",", `\,`, "/", ",").Replace(name)
	}
	for _, part := range attribute.FindAllStringSubmatch(name, -1) {
		user := escape.ReplaceAllStringFunc(part[2]+strings.TrimSpace(part[3]), func(escaped string) string {
			if b, err := hex.DecodeString(escaped[1:]); err == nil {
				return string(b)
			}
			return escaped[1:]
		})
		if strings.EqualFold(part[1], "CN") && isUserName(user) {
			users = append(users, user)
		}
	}
	return users, true
}
