package state

// decisionLeap is larger than the number of decisions that a shard can have lost for one id.
const decisionLeap = 1 << 40

// Retire aborts what is open, fences the client, and gives the id a new producer id. It follows
// a loss of entries, after which a shard and its partitions may differ on epochs and decisions.
func (s State) Retire(in Input) (*Change, error) {
	if s.Phase == Unknown {
		return nil, nil
	}
	s.Kept = new(s.Writer()) // so that Forced has the epoch that the manager knows
	s.Producer.Epoch = lastEpoch
	s.Decided += decisionLeap
	c, err := s.conclude(in, false, true)
	if err != nil {
		return nil, err
	}
	c.Previous = NoProducer
	return c, nil
}
