//go:build faults

package faults

import (
	"bytes"
	"io"
	"math/rand/v2"
	"syscall"
	"time"
)

// maxRoundTrip is the slowest that slowLinks makes the network.
const maxRoundTrip = 600 * time.Millisecond

// impairment is what a poor link does to the bytes that go each way.
type impairment struct {
	delay time.Duration
	loss  float64 // the share of packets
}

// transit draws the time that one packet takes. TCP sends a lost one again after a
// timeout that doubles. The link is reported broken if that happens too often.
func (i impairment) transit() (took time.Duration, broken bool) {
	const firstTimeout, attempts = 200 * time.Millisecond, 3
	took = i.delay
	for attempt := range attempts {
		if rand.Float64() >= i.loss {
			return took, false
		}
		took += firstTimeout << attempt
	}
	return took, true
}

// delayLine is a reader that gives each packet once it has arrived, in order.
type delayLine struct{ packets chan packet }

type packet struct {
	data    []byte
	err     error
	arrives time.Time
}

// newDelayLine reads from source until that fails or done is closed. Read needs a
// buffer of packetBytes.
func newDelayLine(source io.Reader, current func() impairment, done <-chan struct{}) delayLine {
	const packetsInFlight = 1024
	line := delayLine{make(chan packet, packetsInFlight)}
	go func() {
		buffer := make([]byte, packetBytes)
		for {
			n, err := source.Read(buffer)
			took, broken := current().transit()
			if broken {
				n, err = 0, syscall.ETIMEDOUT
			}
			select {
			case line.packets <- packet{bytes.Clone(buffer[:n]), err, time.Now().Add(took)}:
			case <-done:
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return line
}

func (l delayLine) Read(buffer []byte) (int, error) {
	p := <-l.packets
	time.Sleep(time.Until(p.arrives))
	return copy(buffer, p.data), p.err
}

// impairAll applies to every link between brokers.
func (n *network) impairAll(i impairment) (release func()) {
	var releases []func()
	for _, link := range n.links {
		releases = append(releases, link.impair(i))
	}
	return together(releases...)
}

// slowLinks gives all links between brokers one long round trip. The cluster must
// take writes over them, and fail over.
func slowLinks(s *scene) injury {
	roundTrip := maxRoundTrip/12 + time.Duration(s.random.Int64N(int64(maxRoundTrip*11/12)))
	s.note("  with a round trip of %v", roundTrip)
	return injury{working: s.network.ids, heal: s.network.impairAll(impairment{delay: roundTrip / 2}), verify: func() {
		s.leaders, _ = s.probeLeaders()
		id := s.pickOne()
		s.kill(id)
		s.awaitWrites(s.network.others(id)...)
		s.restart(id)
	}}
}

// lossyLinks loses 1 to 10% of the packets between brokers.
func lossyLinks(s *scene) injury {
	percent := 1 + s.random.IntN(10)
	s.note("  with a loss of %d%%", percent)
	heal := s.network.impairAll(impairment{delay: time.Millisecond, loss: float64(percent) / 100})
	return injury{working: s.network.ids, heal: heal, verify: func() {
		time.Sleep(afterSilence)
		s.awaitWrites(s.network.ids...)
	}}
}
