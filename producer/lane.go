package producer

import "github.com/twmb/franz-go/pkg/kgo"

// A lane is a further kgo client, with a producer id of its own, for the topics that
// have been replaced a given number of times. Producer.mu guards it.
//
// kgo could be made to forget a topic instead, but it would then number batches from
// zero again. If the news of a replacement came from a broker that lags, the topic
// is still the same, and its leader would take those batches for retries and drop them.
type lane struct {
	client *kgo.Client
	routes int
}

// clientOf returns the client that takes r's sends. The caller holds mu, or is reopen.
func (p *Producer) clientOf(r *route) *kgo.Client {
	if r.lane == nil {
		return p.client
	}
	return r.lane.client
}

// clients returns the producer's first client and those of its lanes.
func (p *Producer) clients() []*kgo.Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := []*kgo.Client{p.client}
	for _, l := range p.lanes {
		all = append(all, l.client)
	}
	return all
}

// startAfresh gives r a client that knows nothing of its topic. kgo must have none of
// r's sends.
func (p *Producer) startAfresh(r *route) error {
	old, unused := p.clientOf(r), false
	if p.cfg.Acks == AckAll { // other batches have no numbers
		var err error
		if unused, err = p.changeLane(r); err != nil {
			return err
		}
	}
	if unused {
		old.Close()
	} else {
		old.PurgeTopicsFromProducing(r.topic)
	}
	return nil
}

// changeLane moves r on, and reports whether that has left its old lane unused.
func (p *Producer) changeLane(r *route) (unused bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := p.lanes[r.replacements+1]
	if next == nil {
		next = new(lane)
		if next.client, err = kgo.NewClient(p.client.Opts()...); err != nil {
			return false, err
		}
		p.lanes[r.replacements+1] = next
	}
	if r.lane != nil {
		r.lane.routes--
		if unused = r.lane.routes == 0; unused {
			delete(p.lanes, r.replacements)
		}
	}
	next.routes++
	r.lane, r.replacements = next, r.replacements+1
	return unused, nil
}
