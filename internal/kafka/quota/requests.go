package quota

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// AlterRequest sets some of an entity's quotas, and removes those whose rate is 0.
func AlterRequest(e Entity, rates map[Kind]float64) *kmsg.AlterClientQuotasRequest {
	var entry kmsg.AlterClientQuotasRequestEntry
	for _, p := range e.Parts() {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: p.Type, Name: p.Name})
	}
	for kind, rate := range rates {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: string(kind), Value: rate, Remove: rate == 0})
	}
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

// Result answers an entry of AlterClientQuotas.
func Result(entry kmsg.AlterClientQuotasRequestEntry, err error) kmsg.AlterClientQuotasResponseEntry {
	result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err)}
	for _, p := range entry.Entity {
		result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: p.Type, Name: p.Name})
	}
	return result
}
