package assign

// Share lets members share partitions. In each topic every subscriber gets a
// partition and every partition a subscriber, as evenly as can be, and what is
// even already stays as it is.
func Share(topics []Topic, members []Member) []Set {
	subscribers := make([][]int, len(topics))
	for i, m := range members {
		for _, topic := range m.Topics {
			subscribers[topic] = append(subscribers[topic], i)
		}
	}
	current := make([]map[int][]int32, len(topics)) // by topic and then member
	eachKeepable(topics, members, func(member, topic int, number int32) {
		if current[topic] == nil {
			current[topic] = map[int][]int32{}
		}
		current[topic][member] = append(current[topic][member], number)
	})

	sets := make([]Set, len(members))
	for topic, t := range topics {
		readers, partitions := subscribers[topic], int(t.Partitions)
		// Whichever there are more of are dealt out to the others.
		orient := func(reader, number int) (int, int) { return reader, number }
		if partitions > len(readers) {
			orient = func(reader, number int) (int, int) { return number, reader }
		}
		items, bins := orient(len(readers), partitions)
		before := make([][]int, items)
		for reader, member := range readers {
			for _, number := range current[topic][member] {
				item, bin := orient(reader, int(number))
				before[item] = append(before[item], bin)
			}
		}
		for item, bin := range deal(before, bins) {
			reader, number := orient(item, bin)
			sets[readers[reader]] = append(sets[readers[reader]], Partition{t.ID, int32(number)})
		}
	}
	return sorted(sets)
}

// deal returns a bin for each item, such that no bin has two more than another.
// An item goes to one that it was in before, if one has room.
func deal(before [][]int, bins int) []int {
	quota, spare := len(before)/bins, len(before)%bins
	counts := make([]int, bins)
	put := func(bin int) bool {
		if counts[bin] > quota || counts[bin] == quota && spare == 0 {
			return false
		}
		if counts[bin]++; counts[bin] > quota {
			spare--
		}
		return true
	}
	dealt := make([]int, len(before))
	for item, candidates := range before {
		dealt[item] = -1
		for _, bin := range candidates {
			if put(bin) {
				dealt[item] = bin
				break
			}
		}
	}
	open := 0
	for item := range dealt {
		for dealt[item] < 0 {
			if put(open) {
				dealt[item] = open
			} else {
				open++
			}
		}
	}
	return dealt
}
