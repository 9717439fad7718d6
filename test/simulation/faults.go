package simulation

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// faultKind names something that a history does to its cluster.
type faultKind string

const (
	delay       faultKind = "delay"
	packetLoss  faultKind = "packet loss"
	oneWayCut   faultKind = "one-way cut"
	partition   faultKind = "partition"
	stall       faultKind = "stalled connections"
	reset       faultKind = "reset connections"
	pause       faultKind = "pause"
	restart     faultKind = "restart"
	kill        faultKind = "kill"
	powerCut    faultKind = "power cut"
	blackout    faultKind = "power cut on all"
	slowDisk    faultKind = "slow disk"
	hungDisk    faultKind = "hung disk"
	failedSyncs faultKind = "failed syncs"
	fullDisk    faultKind = "full disk"
	lostFile    faultKind = "lost file"
	lostFolder  faultKind = "lost folder"
	rollback    faultKind = "rolled-back folder"
	clockJump   faultKind = "clock jump"
	checkpoint  faultKind = "checkpoint"
	move        faultKind = "move"
	newTopic    faultKind = "new topic"
	join        faultKind = "join"
	drain       faultKind = "drain"
)

// fault is one that is about to happen.
type fault struct {
	*history
	dice   dice
	target *broker
	length time.Duration
}

// injectors report false if their fault cannot happen now.
var injectors = map[faultKind]func(fault) bool{
	delay: fault.delay, packetLoss: fault.losePackets, oneWayCut: fault.cutOneWay, partition: fault.partition,
	stall: fault.stall, reset: fault.reset, pause: fault.pause,
	restart: fault.restart, kill: fault.kill, powerCut: fault.cutPower, blackout: fault.blackOut,
	slowDisk: fault.slowDisk, hungDisk: fault.hangDisk, failedSyncs: fault.failSyncs,
	fullDisk: fault.fillDisk, lostFile: fault.loseFile, lostFolder: fault.loseFolder, rollback: fault.rollBack,
	clockJump: fault.jumpClock, checkpoint: fault.checkpoint, move: fault.move,
	newTopic: fault.createTopic, join: fault.join, drain: fault.drain,
}

func faultKinds(withController bool) iter.Seq[faultKind] {
	return func(yield func(faultKind) bool) {
		for kind := range injectors {
			if (withController || kind != newTopic && kind != join && kind != drain) && !yield(kind) {
				return
			}
		}
	}
}

// chooseTarget aims half of the faults at a leader.
func (h *history) chooseTarget() *broker {
	d := h.faultDice
	if g := h.busyGroup(d); g != nil && d.chance(0.5) {
		if leaders := h.leadersOf(g); len(leaders) > 0 {
			return leaders[0].process.broker
		}
	}
	return pick(d, h.members())
}

func (h *history) inject(kind faultKind, target *broker) {
	d := h.faultDice
	f := fault{history: h, dice: d, target: target, length: d.duration(300*time.Millisecond, 10*time.Second)}
	if d.chance(0.25) {
		f.length = d.duration(time.Millisecond, 300*time.Millisecond)
	}
	if injectors[kind](f) {
		h.injected[kind]++
	}
}

func (f fault) note(format string, args ...any) {
	f.trace.add("FAULT for %v: "+format, append([]any{f.length.Round(time.Millisecond)}, args...)...)
}

// later runs undo when the fault's time is up, or the cluster is healed.
func (f fault) later(undo func()) {
	healed := f.healed
	f.tasks.Go(func() {
		notify.Sleep(healed, f.length, nil)
		undo()
	})
}

func (f fault) raise(count *atomic.Int32) {
	count.Add(1)
	f.later(func() { count.Add(-1) })
}

// sides returns the target, and some or all of the other brokers.
func (f fault) sides() (target, others []int32) {
	for _, b := range f.members() {
		if b != f.target {
			others = append(others, b.id)
		}
	}
	if len(others) > 0 && f.dice.chance(0.5) {
		others = sample(f.dice, others, f.dice.between(1, len(others)))
	}
	return []int32{f.target.id}, others
}

// direction is sides, either way round.
func (f fault) direction() (from, to []int32) {
	if from, to = f.sides(); f.dice.chance(0.5) {
		return to, from
	}
	return from, to
}

// onRoutes calls edit with 1 now, and with -1 when the fault is over.
func (f fault) onRoutes(from, to []int32, edit func(r *route, sign int)) {
	f.network.change(from, to, func(r *route) { edit(r, 1) })
	f.later(func() { f.network.change(from, to, func(r *route) { edit(r, -1) }) })
}

func (f fault) delay() bool {
	from, to := f.direction()
	by := f.dice.duration(10*time.Millisecond, 1500*time.Millisecond)
	f.note("packets from %v to %v take %v longer", from, to, by)
	f.onRoutes(from, to, func(r *route, sign int) { r.delay += time.Duration(sign) * by })
	return true
}

func (f fault) losePackets() bool {
	from, to := f.direction()
	f.note("packets from %v to %v are lost", from, to)
	f.onRoutes(from, to, func(r *route, sign int) { r.losses += sign })
	return true
}

func cut(r *route, sign int) { r.cuts += sign }

func (f fault) cutOneWay() bool {
	from, to := f.direction()
	f.note("nothing passes from %v to %v", from, to)
	f.onRoutes(from, to, cut)
	return true
}

// partition may leave brokers that reach both sides, or take some to the target's side.
func (f fault) partition() bool {
	one, other := f.sides()
	if len(other) > 2 && f.dice.chance(0.5) {
		split := f.dice.between(1, len(other)/2)
		one, other = append(one, other[:split]...), other[split:]
	}
	f.note("nothing passes between %v and %v", one, other)
	f.onRoutes(one, other, cut)
	f.onRoutes(other, one, cut)
	return true
}

// stall is a firewall that has forgotten some connections. Those dialled the other way go on.
func (f fault) stall() bool {
	if f.dice.chance(0.3) {
		f.note("one connection that broker %d has dialled stalls", f.target.id)
		f.later(f.network.stallOne(f.target.id))
		return true
	}
	from, to := f.direction()
	f.note("the connections that %v dial to %v stall", from, to)
	f.onRoutes(from, to, func(r *route, sign int) { r.stalls += sign })
	return true
}

func (f fault) reset() bool {
	_, others := f.sides()
	f.trace.add("FAULT: the connections between %d and %v are reset", f.target.id, others)
	for _, other := range others {
		f.network.reset(f.target.id, other)
	}
	return true
}

// pause holds up a process's packets, writes and clients. Its timers go on, since a bubble has one clock.
func (f fault) pause() bool {
	f.note("broker %d is paused", f.target.id)
	var all []int32
	for _, b := range f.brokers {
		all = append(all, b.id)
	}
	hold := func(r *route, sign int) { r.pauses += sign }
	f.onRoutes([]int32{f.target.id}, all, hold)
	f.onRoutes(all, []int32{f.target.id}, hold)
	f.raise(&f.target.pauses)
	f.later(f.target.disk.hang())
	return true
}

func (f fault) restart() bool {
	f.note("broker %d is shut down", f.target.id)
	f.target.shutDown(f.length)
	return true
}

// crash happens now, or in the middle of the target's next writes.
func (f fault) crash(how func()) {
	if f.dice.chance(0.4) {
		how()
		return
	}
	t := &trap{spring: how}
	t.left.Store(int32(f.dice.duration(1, 60)))
	f.target.disk.trap.Store(t)
}

func (f fault) kill() bool {
	f.crash(func() {
		f.note("broker %d is killed", f.target.id)
		f.target.kill(f.length)
	})
	return true
}

// canForget reports whether any of the scenario's faults takes what a broker has acknowledged.
func (s scenario) canForget() bool {
	return s.writeCaching || slices.ContainsFunc(s.faults, func(kind faultKind) bool { return kind == lostFile || kind == lostFolder || kind == rollback })
}

// aimAtForgetful reports false if no broker may forget in this round.
func (f *fault) aimAtForgetful() bool {
	if len(f.forgetful) == 0 {
		return false
	}
	if !slices.Contains(f.forgetful, f.target) {
		f.target = pick(f.dice, f.forgetful)
	}
	return f.target.wanted.Err() == nil
}

func (f fault) cutPower() bool {
	if f.writeCaching && !f.aimAtForgetful() {
		return false
	}
	f.crash(func() {
		f.note("broker %d loses power", f.target.id)
		f.target.cutPower(f.length, nil)
	})
	return true
}

func (f fault) blackOut() bool {
	if f.writeCaching {
		return false
	}
	members := f.members()
	downtimes := make([]time.Duration, len(members))
	for i := range downtimes {
		downtimes[i] = f.dice.duration(f.length/8, f.length)
	}
	f.crash(func() {
		f.note("all brokers lose power")
		for i, b := range members {
			b.cutPower(downtimes[i], nil)
		}
	})
	return true
}

func (f fault) slowDisk() bool {
	f.note("the disk of broker %d is slow", f.target.id)
	f.raise(&f.target.disk.slowdowns)
	return true
}

func (f fault) hangDisk() bool {
	f.note("the disk of broker %d hangs", f.target.id)
	f.later(f.target.disk.hang())
	return true
}

func (f fault) failSyncs() bool {
	if f.writeCaching && !f.aimAtForgetful() {
		return false
	}
	f.note("syncs fail on broker %d", f.target.id)
	f.raise(&f.target.disk.failures)
	return true
}

func (f fault) fillDisk() bool {
	f.note("the disk of broker %d is full", f.target.id)
	f.later(f.target.disk.fill())
	return true
}

func (f fault) loseFile() bool {
	if !f.aimAtForgetful() {
		return false
	}
	f.note("broker %d loses power and a file", f.target.id)
	f.target.cutPower(f.length, func() error {
		name, err := f.target.disk.eraseOne()
		f.trace.add("broker %d has lost %q", f.target.id, name)
		return err
	})
	return true
}

func (f fault) loseFolder() bool {
	if !f.aimAtForgetful() {
		return false
	}
	f.note("broker %d loses power and its folder", f.target.id)
	f.target.cutPower(f.length, f.target.disk.erase)
	return true
}

// rollBack copies the broker's folder, or puts the last copy back.
func (f fault) rollBack() bool {
	if !f.aimAtForgetful() {
		return false
	}
	if !f.target.disk.hasBackup || f.dice.chance(0.25) {
		f.backUp(f.target)
		return false
	}
	f.note("broker %d loses power, and its folder is put back", f.target.id)
	f.target.cutPower(f.length, f.target.disk.restore)
	return true
}

func (h *history) backUp(b *broker) {
	h.trace.add("the folder of broker %d is copied", b.id)
	if err := b.disk.takeBackup(); err != nil {
		h.model.fail(simulatorFault, "%v", err)
	}
}

func (f fault) jumpClock() bool {
	by := f.dice.duration(100*time.Millisecond, 1000*time.Hour) * time.Duration(pick(f.dice, []int{-1, 1}))
	f.trace.add("FAULT: the wall clock of broker %d jumps by %v", f.target.id, by)
	f.target.skew.Add(int64(by))
	return true
}

// checkpoint drops all that it can of the target's logs, so that a follower which is behind needs a snapshot.
func (f fault) checkpoint() bool {
	p := f.target.current()
	if p == nil {
		return false
	}
	f.trace.add("broker %d takes checkpoints, and drops its logs", p.id)
	f.request(func(context.Context) {
		_ = p.host.Checkpoint() // other faults may be in the way
		for _, r := range f.model.openedBy(p) {
			_ = r.handle.DropHead(1 << 62)
		}
	})
	return true
}

// fewestVotersAllowed returns the least that a change may leave a group with, and false if
// nothing may change. A group that becomes or stops being a pair cannot bear the loss of a disk.
func (f fault) fewestVotersAllowed() (int, bool) {
	if len(f.forgetful) == 0 {
		return 1, true
	}
	fewest := 2*len(f.forgetful) + 1
	return fewest, f.deployment.fewestVoters() >= fewest
}

func (f fault) move() bool {
	fewest, ok := f.fewestVotersAllowed()
	return ok && f.deployment.move(fewest)
}

func (f fault) createTopic() bool {
	fewest, _ := f.fewestVotersAllowed()
	return f.deployment.(*controlled).createTopic(fewest)
}

func (f fault) join() bool {
	_, ok := f.fewestVotersAllowed()
	return ok && f.deployment.(*controlled).join()
}

func (f fault) drain() bool {
	fewest, ok := f.fewestVotersAllowed()
	return ok && f.deployment.(*controlled).drain(f.target, max(fewest, 2))
}
