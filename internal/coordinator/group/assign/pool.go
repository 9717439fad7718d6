package assign

// maxPooled is about the most partitions that Pool gives out, over all members.
const maxPooled = 25_000

// Pool gives each member every partition of its topics, so that whichever member is free can take the
// most urgent record. If those would be over maxPooled, each gets the same fraction of every topic,
// and every partition still has a member.
func Pool(topics []Topic, members []Member) []Set {
	readers, all := make([]int, len(topics)), 0
	for _, m := range members {
		for _, topic := range m.Topics {
			readers[topic]++
			all += int(topics[topic].Partitions)
		}
	}
	sets, seen := make([]Set, len(members)), make([]int, len(topics))
	for i, m := range members {
		for _, topic := range m.Topics {
			partitions := int(topics[topic].Partitions)
			first, least := seen[topic]*partitions/readers[topic], (partitions+readers[topic]-1)/readers[topic]
			for n := range min(partitions, max(least, partitions*maxPooled/all)) {
				sets[i] = append(sets[i], Partition{topics[topic].ID, int32((first + n) % partitions)})
			}
			seen[topic]++
		}
	}
	return sorted(sets)
}
