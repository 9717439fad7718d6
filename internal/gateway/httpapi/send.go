package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
)

// maxRecords bounds what a request sends or reads.
const maxRecords = 10_000

func sendRaw(c *call) error  { return c.send(c.parseRaw) }
func sendJSON(c *call) error { return c.send(parseJSON) }

// parseRaw takes the body as a value, whatever its type is said to be.
func (c *call) parseRaw(body []byte) ([]draft, error) {
	r := recordjson.Record{Value: body, Partition: -1}
	if c.query.Has("key") {
		r.Key = []byte(c.query.Get("key"))
	}
	for _, header := range c.query["header"] {
		at := strings.IndexAny(header, "=:")
		if at < 1 {
			return nil, invalid("header %.50q is not NAME=VALUE", header)
		}
		r.Headers = append(r.Headers, recordjson.Header{Key: header[:at], Value: []byte(header[at+1:])})
	}
	if named, err := c.partitions(); err != nil || len(named) > 1 {
		return nil, invalid("partition must be one number from 0")
	} else if len(named) == 1 {
		r.Partition = named[0]
	}
	given := map[string]string{}
	for name := range options {
		if c.query.Has(name) {
			given[name] = c.query.Get(name)
		}
	}
	d, err := newDraft(r, given, time.Now())
	if err != nil {
		return nil, invalid("the record: %v", err)
	}
	return []draft{d}, nil
}

// partitions returns those that the query names, in order.
func (c *call) partitions() (named []int32, err error) {
	for _, text := range c.list("partition") {
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return nil, invalid("partition %.20q is not a number from 0 to %d", text, math.MaxInt32)
		}
		named = append(named, int32(n))
	}
	slices.Sort(named)
	return slices.Compact(named), nil
}

func parseJSON(body []byte) (drafts []draft, err error) {
	given, now := map[string]string{}, time.Now()
	in := recordjson.NewDecoder(bytes.NewBuffer(bytes.TrimPrefix(body, []byte("\ufeff"))))
	in.More = func(name string, value []byte) (known bool, err error) {
		var text *string
		if _, known = options[name]; known && json.Unmarshal(value, &text) != nil {
			return true, errors.New("expected a string")
		} else if text != nil {
			given[name] = *text
		}
		return known, nil
	}
	drafts = make([]draft, 0, min(bytes.Count(body, []byte("{")), maxRecords))
	for ; ; clear(given) {
		var d draft
		r, err := in.Next()
		if err == nil {
			d, err = newDraft(r, given, now)
		}
		switch {
		case errors.Is(err, io.EOF):
			return drafts, nil
		case err != nil:
			return nil, invalid("record %d: %v", len(drafts)+1, err)
		case len(drafts) == maxRecords:
			return nil, refuse(http.StatusRequestEntityTooLarge, "the request is over the limit of %d records", maxRecords)
		}
		drafts = append(drafts, d)
	}
}

func (c *call) send(parse func(body []byte) ([]draft, error)) error {
	topic, err := c.topic(access.Write)
	if err != nil {
		return err
	}
	key, err := c.idempotencyKey()
	if err != nil {
		return err
	}
	if err := c.awaitQuota(quota.Produce); err != nil {
		return err
	}
	body, err := c.body()
	if err != nil {
		return err
	}
	var drafts []draft
	if ledger := c.api.cfg.Quotas; ledger.Rate(c.payer(), quota.Request) > 0 {
		ledger.Charge(c.payer(), quota.Request, c.api.parsing.Run(func() { drafts, err = parse(body) }))
	} else {
		drafts, err = parse(body)
	}
	if err != nil {
		return err
	} else if len(drafts) == 0 {
		return invalid(`the body has no record; expected one such as {"key": "k", "value": "v"}`)
	}
	if err := c.write(topic, key, drafts); err != nil {
		return err
	}
	c.reportSent(drafts)
	return nil
}

// reportSent gives the status of a failure that leaves doubt, or else of the first.
func (c *call) reportSent(drafts []draft) {
	var worst *failure
	results := append(make([]byte, 0, 40*len(drafts)), '[')
	for i := range drafts {
		d := &drafts[i]
		results = strconv.AppendInt(append(results, `{"partition":`...), int64(d.partition), 10)
		switch f := d.failure; {
		case f == nil:
			results = strconv.AppendInt(append(results, `,"offset":`...), d.Offset, 10)
		case f.maybeStored:
			results, worst = append(results, `,"stored":"unknown"`...), f
		default:
			if results = append(results, `,"stored":"no"`...); worst == nil {
				worst = f
			}
		}
		if d.delayed {
			results = append(results, `,"delayed":true`...)
		}
		results = append(results, "},"...)
	}
	results[len(results)-1] = ']'
	if worst != nil {
		c.fail(worst.cause, map[string]any{"results": json.RawMessage(results)})
		return
	}
	replyEncoded(c.w, http.StatusOK, slices.Concat([]byte(`{"results":`), results, []byte("}")))
}
