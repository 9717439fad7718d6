package httpapi

import (
	"time"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const defaultLimit = 100

func read(c *call) error {
	limit, err := c.number("limit", defaultLimit, maxRecords)
	if err != nil {
		return err
	}
	wait, err := c.wait(0)
	if err != nil {
		return err
	}
	r, err := c.newReader(inspect.AtStart)
	if err == nil && wait > 0 {
		err = r.join()
	}
	if err != nil {
		return err
	}
	p, err := r.next(limit, wait)
	if err != nil {
		return err
	}
	defer r.free(p)
	if p.empty() && p.more && r.withheld {
		return c.overQuota(quota.Fetch, time.Second)
	}
	c.api.cfg.Quotas.Charge(c.payer(), quota.Fetch, float64(p.owed()))
	c.w.Header().Set("Content-Type", "application/json")
	_ = p.write(c.w, r.at) // which fails if the caller has left
	return nil
}
