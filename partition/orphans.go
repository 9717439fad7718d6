package partition

import "github.com/raftwood/raftwood/internal/kafka/batch"

// AbortMarkers returns a marker for each open transaction that would abort it, and that does
// nothing once the transaction has ended otherwise. It works on a follower too.
func (p *Partition) AbortMarkers() (markers []batch.Marker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id := range p.state.transactions.open {
		h := p.state.producers.history(id)
		// The number of its beginning lies between any two of a producer's decisions.
		markers = append(markers, batch.Marker{ProducerID: id, Epoch: h.epoch, Decision: h.decision + 1})
	}
	return markers
}
