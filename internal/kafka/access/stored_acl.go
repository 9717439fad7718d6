package access

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const twoPhaseCommitName = "TWO_PHASE_COMMIT"

func operationName(op Operation) string {
	if op == TwoPhaseCommit {
		return twoPhaseCommitName
	}
	return op.String()
}

// ParseOperation reads an operation's name in any letter case, with or without separators.
func ParseOperation(name string) (Operation, error) {
	if bare := strings.NewReplacer("_", "", "-", "", ".", "", " ", ""); strings.EqualFold(bare.Replace(name), bare.Replace(twoPhaseCommitName)) {
		return TwoPhaseCommit, nil
	}
	return kmsg.ParseACLOperation(name)
}

// storedACL is an ACL in JSON. kmsg would write TwoPhaseCommit as UNKNOWN.
type storedACL struct {
	Kind      Kind   `json:"kind"`
	Name      string `json:"name"`
	Prefixed  bool   `json:"prefixed,omitempty"`
	User      string `json:"user"`
	Host      string `json:"host"`
	Operation string `json:"operation"`
	Deny      bool   `json:"deny,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (a ACL) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedACL{a.Kind, a.Name, a.Prefixed, a.User, a.Host, operationName(a.Operation), a.Deny})
}

// UnmarshalJSON refuses a field or an operation that it does not know.
func (a *ACL) UnmarshalJSON(data []byte) error {
	var s storedACL
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&s); err != nil {
		return err
	}
	op, err := ParseOperation(s.Operation)
	*a = ACL{s.Kind, s.Name, s.Prefixed, s.User, s.Host, op, s.Deny}
	return err
}
