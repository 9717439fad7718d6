package hosttest

import (
	"net"
	"time"
)

// Lag breaks all connections, and gives those that follow a round trip.
func (c *Cluster) Lag(roundTrip time.Duration) {
	c.network.mu.Lock()
	c.network.roundTrip = roundTrip
	c.network.mu.Unlock()
	for _, id := range c.ids {
		c.Isolate(id)
	}
	c.Heal()
}

// lagged returns a connection that reaches far through a delay each way.
func (n *network) lagged(far net.Conn, delay time.Duration) net.Conn {
	near, middle := net.Pipe()
	n.relays.Go(func() { relay(far, middle, delay) })
	n.relays.Go(func() { relay(middle, far, delay) })
	return near
}

func relay(to, from net.Conn, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	var err error
	for p := range packets {
		if err == nil {
			time.Sleep(time.Until(p.due))
			_, err = to.Write(p.data)
		}
	}
}
