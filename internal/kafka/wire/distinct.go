package wire

// Distinct returns the first of each item. Handlers use it to answer a repeated name once, since
// otherwise a small request could ask for a response or for writes without limit.
func Distinct[T comparable](items []T) []T {
	return DistinctBy(items, func(item T) T { return item })
}

// DistinctBy is Distinct for items that are the same if their keys are.
func DistinctBy[T any, K comparable](items []T, key func(T) K) (kept []T) {
	seen := map[K]bool{}
	for _, item := range items {
		if k := key(item); !seen[k] {
			seen[k] = true
			kept = append(kept, item)
		}
	}
	return kept
}
