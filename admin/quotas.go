package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// QuotaKind is what a quota limits on each broker, under Kafka's name.
type QuotaKind string

// The kinds of quota.
const (
	ProduceRate    QuotaKind = "producer_byte_rate" // whole bytes written a second
	ConsumeRate    QuotaKind = "consumer_byte_rate" // whole bytes read a second
	RequestPercent QuotaKind = "request_percentage" // CPU time of requests, as a percentage of one core
)

// Rates are quotas by kind. Each is above zero.
type Rates map[QuotaKind]float64

// DefaultEntity, as a name in a [QuotaEntity], gives each user or client id a quota of its own.
const DefaultEntity = "<default>"

// QuotaEntity is whom quotas are for: a user, a client id or both. A part that is empty
// does not matter, so that all its values share the quotas.
type QuotaEntity struct {
	User     string `json:"user,omitempty"`
	ClientID string `json:"client_id,omitempty"`
}

// QuotaReport has the quotas of one entity.
type QuotaReport struct {
	QuotaEntity
	Rates Rates `json:"quotas"`
}

// Quotas lists all quotas.
func (c *Client) Quotas(ctx context.Context) ([]QuotaReport, error) {
	const subject = "cannot list quotas"
	resp, err := kmsg.NewPtrDescribeClientQuotasRequest().RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, inspect.Refusal(subject, err, "")
	}
	all := []QuotaReport{}
	for _, entry := range resp.Entries {
		var parts []quota.Part
		for _, p := range entry.Entity {
			parts = append(parts, quota.Part{Type: p.Type, Name: p.Name})
		}
		entity, err := quota.EntityOf(parts)
		if err != nil {
			return nil, err
		}
		report := QuotaReport{QuotaEntity(entity), Rates{}}
		for _, v := range entry.Values {
			report.Rates[QuotaKind(v.Key)] = v.Value
		}
		all = append(all, report)
	}
	return all, inspect.ResponseError(subject, resp.ErrorCode, resp.ErrorMessage)
}

// SetQuotas sets some of an entity's quotas, and leaves its others as they are.
func (c *Client) SetQuotas(ctx context.Context, entity QuotaEntity, rates Rates) error {
	changes := map[quota.Kind]float64{}
	for kind, rate := range rates {
		if err := quota.Kind(kind).CheckRate(rate); err != nil {
			return inspect.Mark(ErrInvalid, err)
		}
		changes[quota.Kind(kind)] = rate
	}
	return c.alterQuotas(ctx, quota.Entity(entity), changes)
}

// DeleteQuotas deletes an entity's quotas of the given kinds, or else all, and returns what
// they were. It fails with [ErrNotFound] if there were none.
func (c *Client) DeleteQuotas(ctx context.Context, entity QuotaEntity, kinds ...QuotaKind) (Rates, error) {
	all, err := c.Quotas(ctx)
	if err != nil {
		return nil, err
	}
	old, removals := Rates{}, map[quota.Kind]float64{}
	for _, q := range all {
		for kind, rate := range q.Rates {
			if q.QuotaEntity == entity && (len(kinds) == 0 || slices.Contains(kinds, kind)) {
				old[kind], removals[quota.Kind(kind)] = rate, 0
			}
		}
	}
	if len(old) == 0 {
		return nil, inspect.Mark(ErrNotFound, fmt.Errorf("%s has no such quota", quota.Entity(entity)))
	}
	if err := c.alterQuotas(ctx, quota.Entity(entity), removals); err != nil {
		return nil, err
	}
	return old, nil
}

func (c *Client) alterQuotas(ctx context.Context, entity quota.Entity, rates map[quota.Kind]float64) error {
	if _, err := quota.EntityOf(entity.Parts()); err != nil {
		return inspect.Mark(ErrInvalid, err)
	}
	resp, err := quota.AlterRequest(entity, rates).RequestWith(ctx, c.kafka)
	if err != nil {
		return inspect.Refusal(entity.String(), err, "")
	}
	for _, entry := range resp.Entries {
		err = errors.Join(err, inspect.ResponseError(entity.String(), entry.ErrorCode, entry.ErrorMessage))
	}
	return err
}
