package consumer

// Pause stops delivery from the given partitions, or with none given from all,
// those assigned later too. The consumer stays in its group, and a pause lasts
// through rebalances.
func (c *Consumer) Pause(partitions ...TopicPartition) { c.setPaused(true, partitions) }

// Resume undoes Pause for the given partitions, or with none given for all.
// Delivery goes on with the first record that was not delivered.
func (c *Consumer) Resume(partitions ...TopicPartition) { c.setPaused(false, partitions) }

type pauses struct {
	all    bool
	except map[TopicPartition]bool
}

func (p *pauses) has(tp TopicPartition) bool { return p.all != p.except[tp] }

func (c *Consumer) setPaused(paused bool, partitions []TopicPartition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(partitions) == 0 {
		c.paused = pauses{all: paused}
	} else if c.paused.except == nil {
		c.paused.except = map[TopicPartition]bool{}
	}
	for _, tp := range partitions {
		c.paused.except[tp] = paused != c.paused.all
	}
	for _, r := range c.fetched {
		if tp := (TopicPartition{r.Topic, r.Partition}); c.paused.has(tp) {
			c.cursors[tp].moved = true
		}
	}
	c.dropStale()
	c.applyPauses(c.assignment())
	c.wake()
}

// applyPauses tells kgo which of the partitions to fetch. The caller holds mu.
func (c *Consumer) applyPauses(partitions []TopicPartition) {
	var paused, running []TopicPartition
	for _, tp := range partitions {
		if c.paused.has(tp) {
			paused = append(paused, tp)
		} else {
			running = append(running, tp)
		}
	}
	c.client.Load().PauseFetchPartitions(byTopic(paused))
	c.client.Load().ResumeFetchPartitions(byTopic(running))
}
