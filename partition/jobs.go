package partition

// JobsBelow returns the offset after the last batch with job headers, or 0. It is a hint, which a
// replica forgets when it restarts from a checkpoint.
func (p *Partition) JobsBelow() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.jobsBelow
}
