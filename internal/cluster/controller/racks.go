package controller

// racks gives the rack of each broker that has one. A broker without one shares
// a rack with no other.
type racks map[int32]string

func (img *Image) racks() racks {
	r := racks{}
	for id, b := range img.brokers {
		if b.Rack != "" {
			r[id] = b.Rack
		}
	}
	return r
}

// shared counts those of the replicas that are in a broker's rack, apart from
// the broker itself and from except.
func (r racks) shared(broker int32, replicas []int32, except int32) (n int) {
	rack, ok := r[broker]
	if !ok {
		return 0
	}
	for _, id := range replicas {
		if id != broker && id != except && r[id] == rack {
			n++
		}
	}
	return n
}

// gain returns how many fewer pairs of the replicas share a rack if one broker
// takes the place of another.
func (r racks) gain(replicas []int32, from, to int32) int {
	return r.shared(from, replicas, from) - r.shared(to, replicas, from)
}
