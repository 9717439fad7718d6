package accessapi

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// ipType can be asked for, as tools that list everything do, though no quota has it.
const ipType = "ip"

func (b Backend) describeQuotas(_ context.Context, _ wire.Client, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClientQuotasResponse()
	if err := checkComponents(req.Components); err != nil {
		resp.ErrorCode, resp.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
		return resp
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // null stands for an error
	var last quota.Entity
	for _, q := range b.Controller.Image().Policy().Quotas.All() {
		parts := q.Parts()
		if !selects(req, parts) {
			continue
		}
		if q.Entity != last {
			var entry kmsg.DescribeClientQuotasResponseEntry
			for _, p := range parts {
				entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: p.Type, Name: p.Name})
			}
			last, resp.Entries = q.Entity, append(resp.Entries, entry)
		}
		entry := &resp.Entries[len(resp.Entries)-1]
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: string(q.Kind), Value: q.Rate})
	}
	return resp
}

func checkComponents(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, c := range components {
		switch {
		case c.EntityType != quota.UserType && c.EntityType != quota.ClientIDType && c.EntityType != ipType:
			return kafkaerr.New(kerr.UnsupportedVersion, "there is no entity type %.100q", c.EntityType)
		case seen[c.EntityType]:
			return invalid("the filter has %s twice", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return invalid("there is no match type %d", c.MatchType)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return invalid("an exact match needs a name, and no other takes one")
		}
		seen[c.EntityType] = true
	}
	if seen[ipType] && len(seen) > 1 {
		return invalid("a filter by %s can have no other part", ipType)
	}
	return nil
}

// selects reports whether an entity has every part that is asked for and, for a strict request, no other.
func selects(req *kmsg.DescribeClientQuotasRequest, parts []quota.Part) bool {
	for _, c := range req.Components {
		if !slices.ContainsFunc(parts, func(p quota.Part) bool {
			same := (p.Name == nil) == (c.Match == nil) && wire.OrEmpty(p.Name) == wire.OrEmpty(c.Match)
			return p.Type == c.EntityType && (same || c.MatchType == kmsg.QuotasMatchTypeAny)
		}) {
			return false
		}
	}
	return !req.Strict || len(parts) == len(req.Components)
}
