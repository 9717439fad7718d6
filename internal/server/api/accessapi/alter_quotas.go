package accessapi

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// quotaAlteration is all that a request asks for one entity, or why none of it is done.
type quotaAlteration struct {
	entity  quota.Entity
	changes []quota.Quota
	err     error
}

func (b Backend) alterQuotas(ctx context.Context, _ wire.Client, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	alterations := make([]quotaAlteration, len(req.Entries))
	mentions := map[quota.Entity]int{}
	for i, entry := range req.Entries {
		a := &alterations[i]
		if a.entity, a.err = entityOf(entry); a.err == nil {
			mentions[a.entity]++
			a.changes, a.err = b.quotaChanges(a.entity, entry.Ops)
		}
	}
	var edit access.Edit
	for i := range alterations {
		if a := &alterations[i]; a.err == nil && mentions[a.entity] > 1 {
			a.err = invalid("the request names %s more than once", a.entity)
		} else if a.err == nil {
			edit.Quotas = append(edit.Quotas, a.changes...)
		}
	}
	img := b.Controller.Image()
	outcome := kafkaerr.RequireLevel(img.FeatureLevel(), formats.Level2, "a client quota")
	if outcome == nil && req.ValidateOnly {
		_, outcome = img.Policy().Plan(edit)
	} else if outcome == nil {
		outcome = b.submit(ctx, edit)
	}

	resp := kmsg.NewPtrAlterClientQuotasResponse()
	for i, entry := range req.Entries {
		resp.Entries = append(resp.Entries, quota.Result(entry, cmp.Or(alterations[i].err, outcome)))
	}
	return resp
}

func entityOf(entry kmsg.AlterClientQuotasRequestEntry) (quota.Entity, error) {
	var parts []quota.Part
	for _, p := range entry.Entity {
		parts = append(parts, quota.Part{Type: p.Type, Name: p.Name})
	}
	return quota.EntityOf(parts)
}

func (b Backend) quotaChanges(entity quota.Entity, ops []kmsg.AlterClientQuotasRequestEntryOp) (changes []quota.Quota, err error) {
	for _, op := range ops {
		q := quota.Quota{Key: quota.Key{Entity: entity, Kind: quota.Kind(op.Key)}}
		err := q.Kind.Check()
		if !op.Remove {
			q.Rate, err = op.Value, cmp.Or(err, q.Kind.CheckRate(op.Value), b.Gate.CheckQuotaUser(entity.User))
		}
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(changes, func(other quota.Quota) bool { return other.Kind == q.Kind }) {
			return nil, invalid("the request alters %s twice", q.Kind)
		}
		changes = append(changes, q)
	}
	return changes, nil
}
