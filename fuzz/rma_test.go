package fuzz

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/wire"
)

const (
	word      = 8
	readWrite = core.RemoteReadable | core.RemoteWritable
)

var native = binary.NativeEndian

// A target is the part of a region that one operation aims at. The rest of the
// region is margin, which nothing may touch.
type target struct {
	region  *core.Region
	whole   []byte
	bytes   []byte
	owner   *operation
	revoked bool
	notices int
}

// expose registers a region for o, with length blank bytes to aim at.
func (w *world) expose(o *operation, length int) *target {
	margin := word * w.dice.below(3)
	t := &target{whole: filled(length+2*margin, blank), owner: o}
	t.bytes = t.whole[margin:][:length]
	t.region = &core.Region{Bytes: t.whole, Key: wire.MemoryKey(counterKey + 1 + o.Context), Access: readWrite}
	if o.Has(core.Idempotent) {
		t.region.Key |= wire.KeyIdempotentSafe
	}
	if w.dice.oneIn(4) && o.from.host.profiles&o.to.host.profiles&core.HPC != 0 {
		t.region.Key |= wire.KeyOptimized
	}
	o.to.register(t.region)
	o.Key, o.Offset = uint64(t.region.Key), uint64(margin)
	w.targets[o.Key] = t
	w.atEnd = append(w.atEnd, func() {
		w.require(allAre(t.whole[:margin], blank) && allAre(t.whole[margin+length:], blank), "%v wrote outside its range", o)
	})
	return t
}

// spoil now and then makes an access one that its target must refuse, or has
// the region deregistered under it.
func (w *world) spoil(o *operation, t *target) {
	if w.calm || !w.dice.oneIn(6) {
		return
	}
	switch w.dice.below(6) {
	case 0:
		o.want, o.Key = core.BadKey, o.Key^1<<11
	case 1:
		o.want, o.Offset = core.OutOfRange, pick(w.dice, uint64(len(t.whole)-len(t.bytes)+word), 1<<64-word)
	case 2:
		o.want, t.region.Access = core.Permission, 0
	case 3:
		o.want, t.region.OneJob, t.region.Job = core.BadKey, true, job+1
	case 4:
		o.want, o.Peer = core.BadEndpoint, o.from.absentPeer(o.to.host)
	default:
		w.after(w.drawMoment(), func() { w.revoke(t) })
		return
	}
	before := slices.Clone(t.whole)
	w.atEnd = append(w.atEnd, func() { w.require(bytes.Equal(before, t.whole), "%v touched memory", o) })
}

func (w *world) revoke(t *target) {
	w.logf("deregister the region of %v", t.owner)
	t.region.Deregister()
	t.revoked = true
	t.owner.excuse(core.BadKey)
	before := slices.Clone(t.whole)
	w.atEnd = append(w.atEnd, func() { w.require(bytes.Equal(before, t.whole), "%v wrote to a deregistered region", t.owner) })
}

func (w *world) newAccess(kind core.Kind, from, to *process) *operation {
	o := w.newOperation(kind, from, to)
	o.Flags = w.transmitFlags()
	if (kind == core.Write || kind == core.Read) && !w.calm && w.dice.oneIn(5) {
		o.Flags = o.Flags&^core.Ordered | core.Idempotent
	}
	return o
}

func (w *world) write(from, to *process) {
	o, length := w.newAccess(core.Write, from, to), w.drawLength()
	w.carry(o, length)
	if o.Has(core.Idempotent) {
		o.Flags &^= core.WithData
	}
	t := w.expose(o, length)
	w.spoil(o, t)
	o.judge = func(done *core.Completion) {
		if done.Status != core.OK {
			return
		}
		w.require(bytes.Equal(t.bytes, content(o.Context, length)), "%v succeeded before its bytes had landed", o)
		w.require(!o.Has(core.WithData) || t.notices == 1, "%v succeeded unannounced", o)
		// The region stays exposed, so that a late copy would land and be seen.
		if !o.Has(core.Idempotent) && !t.revoked {
			w.reclaim(o, t.bytes)
		}
	}
	w.post(o)
}

// notified takes the target's completion of a write or atomic with data.
func (w *world) notified(p *process, done *core.Completion) {
	if w.tampered {
		return
	}
	t := w.targets[done.Key]
	w.require(t != nil, "a remote write to an unknown key: %+v", done)
	o := t.owner
	t.notices++
	w.require(o.to == p && o.Has(core.WithData) && done.Data == o.Data && done.Offset == o.Offset && done.Length == len(t.bytes),
		"%v was announced as %+v", o, done)
	w.require(t.notices == 1, "%v was announced twice", o)
	w.require(o.Kind != core.Write || bytes.Equal(t.bytes, content(o.Context, len(t.bytes))), "%v was announced before it had landed", o)
}

func (w *world) read(from, to *process) {
	o, length := w.newAccess(core.Read, from, to), w.drawLength()
	t := w.expose(o, length)
	copy(t.bytes, content(o.Context, length))
	w.spoil(o, t)
	w.postRead(o, content(o.Context, length))
}

func (w *world) postRead(o *operation, want []byte) {
	o.memory = filled(len(want), blank)
	w.lend(&o.Request, o.memory)
	o.judge = func(done *core.Completion) {
		w.require(done.Status != core.OK || bytes.Equal(o.memory, want), "%v got the wrong bytes", o)
	}
	w.post(o)
}

// writeThenRead reads a write back, behind a fence or in order with it.
func (w *world) writeThenRead(from, to *process) {
	write, read := w.newOperation(core.Write, from, to), w.newOperation(core.Read, from, to)
	if read.Flags = pick(w.dice, core.Fence, core.Ordered); read.Has(core.Ordered) {
		write.Flags = core.Ordered
	}
	length := w.drawLength()
	w.carry(write, length)
	w.expose(write, length)
	write.judge = func(*core.Completion) {}
	w.post(write)
	read.Key, read.Offset = write.Key, write.Offset
	w.postRead(read, content(write.Context, length))
	judge := read.judge
	read.judge = func(done *core.Completion) {
		if write.order > 0 && write.status == core.OK && !w.anyPartner(write, func(h *host) bool { return h.disturbed }) {
			judge(done)
		}
	}
}

// accumulate adds a vector to a region: every element once, or, if the
// operation fails, no element twice.
func (w *world) accumulate(from, to *process) {
	o := w.newAccess(core.Atomic, from, to)
	o.Atomic, o.Datatype = wire.AtomicSum, wire.Uint64
	length := max(word, w.drawLength()%(32<<10)/word*word)
	w.carry(o, length)
	t := w.expose(o, length)
	w.spoil(o, t)
	check := func() {
		before := native.Uint64(filled(word, blank))
		for at := 0; at < length; at += word {
			got := native.Uint64(t.bytes[at:])
			w.require(got == before+native.Uint64(content(o.Context, length)[at:]) || got == before && !o.succeeded(),
				"%v did not add once at offset %d", o, at)
		}
	}
	o.judge = func(*core.Completion) { check() }
	w.atEnd = append(w.atEnd, check)
	w.post(o)
}

// swap compares and swaps a word of its own.
func (w *world) swap(from, to *process) {
	o := w.newAccess(core.FetchAtomic, from, to)
	o.Atomic, o.Datatype, o.Result = wire.AtomicCompareSwap, wire.Uint64, make([]byte, word)
	w.carry(o, word)
	t, want := w.expose(o, word), content(o.Context, word)
	if o.Compare = filled(word, pick[byte](w.dice, blank, 0)); o.Compare[0] != blank {
		want = filled(word, blank)
	}
	w.spoil(o, t)
	o.judge = func(done *core.Completion) {
		w.require(done.Status != core.OK || allAre(o.Result, blank) && bytes.Equal(t.bytes, want), "%v fetched %x and left %x", o, o.Result, t.bytes)
	}
	w.post(o)
}

// addToReceive aims a tagged atomic at a receive that may be posted much later.
func (w *world) addToReceive(from, to *process) {
	if from.host.profiles&to.host.profiles&core.HPC == 0 {
		return
	}
	// Not ordered: it would rightly hold up the sends behind it.
	o, r := w.newOperation(core.FetchAtomic, from, to), w.newOperation(core.Receive, to, nil)
	o.Flags, o.Tag, o.Atomic, o.Datatype, o.Result = core.Tagged, 1<<62|o.Context, wire.AtomicSum, wire.Uint64, make([]byte, word)
	w.carry(o, word)
	r.Flags, r.Tag, r.memory = core.Tagged, o.Tag, filled(word, blank)
	r.Buffer = r.memory
	sum := native.Uint64(r.memory) + native.Uint64(o.memory)
	o.judge = func(done *core.Completion) {
		w.require(done.Status != core.OK || allAre(o.Result, blank), "%v fetched %x", o, o.Result)
	}
	r.judge = func(done *core.Completion) {
		w.require(done.Status != core.OK || native.Uint64(r.memory) == sum, "%v left %x", o, r.memory)
	}
	w.post(o)
	w.after(w.drawMoment(), func() { w.enqueue(r) })
	// If the target restarts, the next process must post the receive in its place.
	w.afterRestart = append(w.afterRestart, func(p *process) {
		if p.host == to.host && !o.done {
			again := w.newOperation(core.Receive, p, nil)
			again.Flags, again.Tag, again.Buffer, again.judge = r.Flags, r.Tag, filled(word, blank), func(*core.Completion) {}
			w.enqueue(again)
		}
	})
}

// counterKey is the key of each process's shared counter.
const counterKey = 1

// A tally is a word that peers fetch and add 1 to.
type tally struct {
	bytes   [word]byte
	tried   uint64
	fetched map[uint64]*operation
}

func (w *world) increment(from, to *process) {
	o, t := w.newAccess(core.FetchAtomic, from, to), &to.host.tally
	o.Atomic, o.Datatype, o.Key, o.Result = wire.AtomicSum, wire.Uint64, counterKey, make([]byte, word)
	o.memory = native.AppendUint64(nil, 1)
	o.Buffer = o.memory
	t.tried++
	o.judge = func(done *core.Completion) {
		if done.Status != core.OK {
			return
		}
		value := native.Uint64(o.Result)
		w.require(t.fetched[value] == nil && value < native.Uint64(t.bytes[:]), "%v fetched %d, as did %v", o, value, t.fetched[value])
		for other, earlier := range t.fetched {
			if earlier.from == from && earlier.Flags&o.Flags&core.Ordered != 0 && earlier.to == to && !to.host.disturbed && !from.host.disturbed {
				w.require(other < value == (earlier.order < o.order), "%v and %v ran out of order", o, earlier)
			}
		}
		t.fetched[value] = o
	}
	w.post(o)
}

func (w *world) checkTally(h *host) {
	sum := native.Uint64(h.tally.bytes[:])
	w.require(sum >= uint64(len(h.tally.fetched)) && (sum <= h.tally.tried || h.starts > 1),
		"the counter of %v is %d after %d additions, of which %d succeeded", h.process, sum, h.tally.tried, len(h.tally.fetched))
}
