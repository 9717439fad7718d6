package access

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/quota"
)

func TestQuotasAreStoredUpToTheirLimit(t *testing.T) {
	var all []quota.Quota
	for i := range quota.MaxQuotas + 1 {
		all = append(all, quota.Quota{Key: quota.Key{Entity: quota.Entity{User: strconv.Itoa(i)}, Kind: quota.Produce}, Rate: 1})
	}
	data, err := json.Marshal(new(Policy).With(Edit{Quotas: all[1:]}).With(Edit{Secret: []byte("other")}))
	restored := new(Policy)
	if err := errors.Join(err, json.Unmarshal(data, restored)); err != nil {
		t.Fatal(err)
	}
	if _, err := restored.Plan(Edit{Quotas: all[1:2]}); err != nil {
		t.Errorf("changing a quota at the limit: %v", err)
	}
	if _, err := restored.Plan(Edit{Quotas: all[:1]}); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("adding a quota at the limit: %v", err)
	}
	// The first release must be able to read what is stored until there is a quota.
	if data, _ := json.Marshal([]any{new(Policy).With(Edit{}), Edit{}}); strings.Contains(string(data), "quota") {
		t.Errorf("without quotas, this is stored: %s", data)
	}
}
