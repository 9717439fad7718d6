package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// peerTimeout is for a broker to store acknowledgements, and answer.
const peerTimeout = 10 * time.Second

// A ticket or a receipt starts with the id of the broker that issued it, and alone knows it.
// Any other broker asks that one, so that a load balancer may send a request anywhere.
//
// Brokers of different releases exchange question and answer, so their fields never change.
type question struct {
	Ticket *ticketQuestion `json:"ticket,omitempty"`
	Settle *settlement     `json:"settle,omitempty"`
}

type answer struct {
	Authorization string     `json:"authorization,omitempty"` // empty if the ticket is not good
	Refusals      []*refusal `json:"refusals,omitempty"`      // for each receipt
}

// issuerOf returns false if text is no ticket or receipt.
func issuerOf(text string) (broker int32, ok bool) {
	digits, _, found := strings.Cut(text, ".")
	id, err := strconv.ParseUint(digits, 10, 31)
	return int32(id), found && err == nil
}

func (a *API) ask(ctx context.Context, broker int32, q question) (reply answer, err error) {
	if broker == a.cfg.ID {
		return a.answer(q), nil
	}
	if err := kafkaerr.RequireLevel(a.cfg.Level(), formats.Level2, "a receipt or a ticket of another broker"); err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	data, err := json.Marshal(q)
	if err == nil {
		data, err = a.cfg.Call(ctx, broker, data)
	}
	if err == nil {
		err = json.Unmarshal(data, &reply)
	}
	if err == nil && q.Settle != nil && len(reply.Refusals) != len(q.Settle.Receipts) {
		err = errors.New("it did not understand")
	}
	if err != nil {
		return reply, refuse(http.StatusServiceUnavailable, "broker %d, which issued it, does not answer: %v", broker, err)
	}
	return reply, nil
}

// Answer serves another broker's Config.Call. It trusts that broker to have checked the user's login.
func (a *API) Answer(request []byte) ([]byte, error) {
	var q question
	if err := json.Unmarshal(request, &q); err != nil {
		return nil, err
	}
	return json.Marshal(a.answer(q))
}

func (a *API) answer(q question) (reply answer) {
	if q.Ticket != nil {
		reply.Authorization = a.tickets.lookUp(*q.Ticket)
	}
	if q.Settle != nil {
		reply.Refusals = a.settle(*q.Settle)
	}
	return reply
}
