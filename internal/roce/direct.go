//go:build verbs

package roce

import (
	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/rdma"
)

// A write or read is one-sided when the target has leased us the region and our
// own buffer is registered, or is long enough to be worth registering. Whatever
// a lease does not cover goes through the ring, for the target to judge.
//
// A target deregisters a region without waiting for its revocations to arrive.
// An operation that crosses one ends the queue pair, and the device executes
// nothing behind it. Nothing that the target carries out is ever in flight ahead
// of it, so everything unfinished can be sent again on a new connection.

const (
	// registerFrom is the length from which registering costs less than copying.
	registerFrom = 256 << 10
	// partLen and maxParts bound what is locked for one operation, and how long
	// abandoning it takes.
	partLen  = 1 << 20
	maxParts = 4
	// ringWorks are kept free for the ring.
	ringWorks = 4
)

func accessFor(r *request) (remote core.Access, local rdma.Access) {
	if r.kind == kindRead {
		return core.RemoteReadable, rdma.LocalWrite
	}
	return core.RemoteWritable, 0
}

func (i *initiator) mayGoDirect(r *request) bool {
	if r.kind != kindWrite && r.kind != kindRead || r.copied {
		return false
	}
	_, local := accessFor(r)
	b := r.op.Buffer
	r.copied = r.done == 0 && (len(b) == 0 || len(b) < registerFrom && i.t.pins.containing(b, local) == nil)
	return !r.copied
}

// goDirect takes a request one step on, and reports whether another may follow now.
func (i *initiator) goDirect(r *request) bool {
	want, _ := accessFor(r)
	l := i.leases.Get(r.op.Key)
	r.started = true
	switch {
	case r.done == r.length:
		if r.kind == kindWrite && !r.op.Has(core.Idempotent) {
			h := r.header()
			h.kind = kindWritten
			i.out.add(&h)
			r.end = i.out.tail
		}
		r.moveTo(&i.direct)
		return true
	case l == lease{} && r.done == 0:
		i.out.add(&header{kind: kindLookup, key: r.op.Key})
		i.lookingUp = true
		return false
	case !l.covers(want, r.op.Offset, r.length):
		return r.copyInstead()
	case i.out.consumed < i.copiedTo || r.works == maxParts:
		return false
	}
	return i.postPart(r, &l)
}

// copyInstead starts a request afresh through the ring, once the device is done with it.
func (r *request) copyInstead() bool {
	if r.works == 0 {
		r.copied, r.done = true, 0
	}
	return r.copied
}

func (i *initiator) postPart(r *request, l *lease) bool {
	w := i.nextWork(1 + ringWorks)
	if w == nil {
		return false
	}
	_, local := accessFor(r)
	part, memory := r.op.Buffer[r.done:min(r.done+partLen, r.length)], &w.scratch
	if w.pin = i.t.pins.containing(part, local); w.pin != nil {
		memory = &w.pin.Memory
	} else if i.t.domain.Register(memory, part, local) != nil {
		i.t.count(counter.VerbsUnregistered, 1)
		return r.copyInstead()
	}
	work := rdma.Work{Opcode: rdma.Read, Buffer: part, Memory: memory, Address: l.address + r.op.Offset + uint64(r.done), Key: l.key}
	if w.request, w.read = r, r.kind == kindRead; !w.read {
		work.Opcode = rdma.Write
		// A write may otherwise overtake the read before it.
		work.Fence = i.reads > 0 && r.op.Has(core.Ordered)
		i.t.count(counter.TxPayloadBytes, len(part))
	}
	r.works++
	r.done += len(part)
	i.t.count(counter.VerbsDirectBytes, len(part))
	i.post(w, &work)
	return true
}

func (i *initiator) takeLease(key uint64, payload []byte) {
	i.lookingUp = false
	if len(payload) == leaseLen {
		i.leases.Set(key, parseLease(payload))
	} else if r := i.queued.Front(); r != nil && r.op.Key == key {
		r.copyInstead()
	}
}
