package delayq

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var delays = rapid.OneOf(rapid.Int64Range(0, 5), rapid.Int64Range(0, 400), rapid.Int64Range(0, 400), rapid.Int64Range(0, maxDelayMillis))

func (w *world) instructions() *rapid.Generator[[]instruction] {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) instruction {
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 0:
			return instruction{"x-cancel", max(0, w.leader.records.end-rapid.Int64Range(-3, 20).Draw(t, "back"))}
		case 1:
			return instruction{"x-deliver-at", w.now.UnixMilli() - 50 + delays.Draw(t, "ahead")}
		}
		return instruction{"x-delay", delays.Draw(t, "delay")}
	}), 1, 8)
}

// actions are the steps of the clients, of both leaders, and the faults.
func (w *world) actions(produce func(t *rapid.T, producer int64)) map[string]func(*rapid.T) {
	producers, pauses := rapid.Int64Range(0, 1), rapid.Int64Range(0, int64(150*time.Millisecond))
	return map[string]func(*rapid.T){
		"produce":   func(t *rapid.T) { produce(t, -1) },
		"transact":  func(t *rapid.T) { produce(t, producers.Draw(t, "producer")) },
		"end":       func(t *rapid.T) { w.end(producers.Draw(t, "producer"), rapid.Bool().Draw(t, "commit")) },
		"seal":      func(*rapid.T) { w.seal() },
		"replicate": func(t *rapid.T) { w.replicate(rapid.IntRange(1, 20).Draw(t, "entries")) },
		"release":   func(t *rapid.T) { w.release(rapid.IntRange(1, 600).Draw(t, "bytes")) },
		"deliver":   func(t *rapid.T) { w.deliver(rapid.IntRange(0, len(w.tail)).Draw(t, "batches")) },
		"work": func(t *rapid.T) {
			w.now = w.now.Add(time.Duration(pauses.Draw(t, "pause")) * time.Duration(rapid.SampledFrom([]int{1, 1000, 1}).Draw(t, "times")))
			w.seal()
			w.replicate(len(w.log))
			w.release(rapid.IntRange(1, 600).Draw(t, "bytes"))
		},
		"fail the target":   func(t *rapid.T) { w.failOver(len(w.log) - rapid.IntRange(0, len(w.log)).Draw(t, "lag")) },
		"restart the stage": func(*rapid.T) { w.leader, w.sealer = w.restored(w.leader), sealer{} },
		"copy the replica":  func(*rapid.T) { w.replica, w.applied = w.restored(w.leader), len(w.log) },
		"":                  func(*rapid.T) { w.check() },
	}
}

func TestNothingIsEarlyLostOrDoubled(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		actions := w.actions(func(t *rapid.T, producer int64) { w.produce(producer, w.instructions().Draw(t, "batch")) })
		for range 4 {
			t.Repeat(actions)
		}
		w.drain()
	})
}

// Each round leaves a record that sorts before all that the cursor has passed.
func TestCursorStaysBounded(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.produce(-1, []instruction{{"x-delay", sealMargin - 1}})
		w.seal()
		failAt, most := rapid.IntRange(0, 2*maxSteps).Draw(t, "failover"), 0
		for round := range 2 * maxSteps {
			w.produce(-1, []instruction{{"x-delay", 0}, {"x-delay", int64(90 - round)}})
			w.replicate(len(w.log))
			w.release(1 << 20)
			w.deliver(len(w.tail))
			if most = max(most, len(w.merger.cursor)); round == failAt {
				w.failOver(rapid.IntRange(0, len(w.log)).Draw(t, "applied"))
			}
		}
		if most != maxSteps {
			t.Fatalf("the cursor reached %d steps", most)
		}
		w.now = w.now.Add(time.Second)
		w.drain()
	})
}

func TestWheelExpiresExactlyWhatIsDue(t *testing.T) {
	t.Parallel()
	copies := rapid.SampledFrom(append(slices.Repeat([]int{1, 3}, 30), slabBytes/2))
	spans := rapid.Custom(func(t *rapid.T) int64 {
		return rapid.Int64Range(1, 1<<rapid.IntRange(0, 40).Draw(t, "bits")).Draw(t, "span")
	})
	rapid.Check(t, func(t *rapid.T) {
		w := wheel{now: rapid.Int64Range(0, 1<<42).Draw(t, "now")}
		var model []ticket
		var offset int64
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				due := w.now + spans.Draw(t, "delay")
				for range copies.Draw(t, "copies") {
					offset++
					w.add(ticket{due, offset})
					model = append(model, ticket{due, offset})
				}
				slices.SortFunc(model, ticket.compare)
			},
			"advance": func(t *rapid.T) {
				to := w.now + spans.Draw(t, "step")
				var got []ticket
				w.advance(to, func(t ticket) { got = append(got, t) })
				n, _ := slices.BinarySearchFunc(model, ticket{due: to + 1}, ticket.compare)
				if slices.SortFunc(got, ticket.compare); !slices.Equal(got, model[:n]) {
					t.Fatalf("%d tickets expired by %d, want %d", len(got), to, n)
				}
				model = model[n:]
			},
			"": func(t *rapid.T) {
				if want := append(slices.Clip(model[:min(1, len(model))]), ticket{due: never})[0].due; w.next() != want || w.count != int64(len(model)) {
					t.Fatalf("%d tickets from %d, want %d from %d", w.count, w.next(), len(model), want)
				}
			},
		})
	})
}

// A transaction commits records that sort before one already released, and the
// target fails over halfway through them.
func TestLateRecordsDoNotMoveTheCursorBack(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w, now := newWorld(t), instruction{"x-delay", 0}
		step := func() {
			w.replicate(len(w.log))
			w.release(1)
			w.deliver(len(w.tail))
		}
		w.produce(0, slices.Repeat([]instruction{now}, rapid.IntRange(2, 5).Draw(t, "late")))
		w.produce(-1, []instruction{now})
		step()
		w.end(0, true)
		step()
		w.failOver(rapid.IntRange(0, len(w.log)).Draw(t, "applied"))
		w.drain()
	})
}
