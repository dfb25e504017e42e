//go:build verbs

package roce

import (
	"github.com/uet-go/uet/internal/amo"
	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/packet"
	"github.com/uet-go/uet/internal/rdma"
	"github.com/uet-go/uet/internal/table"
	"github.com/uet-go/uet/wire"
)

// A route names an initiator.
type route struct {
	from *core.Endpoint
	peer core.Peer
	lane lane
}

// An initiator is the end of a connection that opened it and sends operations.
type initiator struct {
	conn
	dialer
	route route
	to    core.Address

	// A request is on one of these lists.
	queued  table.List[request] // not yet wholly in the ring or the send queue
	sent    table.List[request] // wait to be consumed
	offered table.List[request] // wait to be asked for
	direct  table.List[request] // wait for the device

	byID      table.Map[*request]
	lastID    uint32
	withdrawn []uint32 // IDs of which the target has yet to be told
	away      int      // offers whose data is on the bulk lane
	usedAt    packet.Time

	leases    table.Map[lease]
	lookingUp bool
	copiedTo  position // the end of the last request that the target carries out
}

// A request is an operation in progress. It is its core.Holder.
type request struct {
	op   *core.Op
	on   *initiator
	list *table.List[request]
	link table.Link[request]

	kind    kind
	id      uint32 // 0 until it has a record
	length  int    // to send, or for the device to read
	done    int    // of length
	end     position
	started bool

	home   *initiator // where it was offered, once asked for
	homeID uint32
	token  uint64

	works  int  // in the send queue
	copied bool // it is not to be one-sided
}

// Submit is part of core.Sibling.
func (t *Transport) Submit(op *core.Op) {
	r := t.requests.Get()
	r.op, r.link.Owner, r.length, op.Holder = op, r, op.Length, r
	r.kind = [...]kind{core.Send: kindSend, core.Write: kindWrite, core.Read: kindRead, core.Atomic: kindAtomic, core.FetchAtomic: kindFetch}[op.Kind]
	if op.Kind == core.Send && !op.Has(core.Datagram) && (op.Length > t.opts.DeferThreshold || op.Has(core.MatchComplete)) {
		r.kind = kindOffer
	}
	if op.Kind == core.Send || op.Has(core.Tagged) {
		t.enqueue(r, messageLane)
	} else {
		t.enqueue(r, memoryLane)
	}
}

func (t *Transport) enqueue(r *request, l lane) {
	route := route{r.op.Endpoint, r.op.Peer, l}
	i := t.initiators[route]
	if i == nil {
		i = &initiator{route: route, to: *r.op.Target}
		i.init(t, i)
		t.initiators[route] = i
	}
	r.on, r.id, r.done, r.works = i, 0, 0, 0
	r.moveTo(&i.queued)
	i.wake()
}

func (r *request) moveTo(list *table.List[request]) {
	if r.list != nil {
		r.list.Remove(&r.link)
	}
	if r.list = list; list != nil {
		list.PushBack(&r.link)
	}
}

// Started is part of core.Holder.
func (r *request) Started() bool { return r.started }

// Release is part of core.Holder.
func (r *request) Release() {
	i := r.on
	if r.works > 0 {
		i.settle(func(w *work) bool { return w.request == r })
	}
	if r.id != 0 && r.list != &i.sent && r.home == nil {
		i.withdraw(r.id)
	}
	r.forget(false)
}

func (i *initiator) withdraw(id uint32) {
	i.withdrawn = append(i.withdrawn, id)
	i.wake()
}

func (r *request) forget(succeeded bool) {
	i := r.on
	if r.home != nil {
		if r.home.away--; !succeeded {
			r.home.withdraw(r.homeID)
		}
	}
	if r.list == &i.queued {
		i.wake() // it may have held up others
	}
	r.moveTo(nil)
	i.byID.Delete(uint64(r.id))
	i.usedAt = i.t.now
	i.t.requests.Put(r)
}

func (r *request) complete(status core.Status, code wire.ReturnCode) {
	op := r.op
	r.forget(status == core.OK)
	op.Complete(status, code)
}

func (i *initiator) idle() bool {
	return i.queued.Empty() && i.sent.Empty() && i.offered.Empty() && i.direct.Empty() && i.away == 0
}

func (i *initiator) serve() {
	if i.open {
		i.takeAnswers()
		i.completeFinished()
	}
	switch {
	case i.failure != core.OK:
		i.close()
	case i.open:
		i.transmit()
		i.flush()
	case i.giveUpAt == 0:
		i.dial()
	}
}

func (i *initiator) completeFinished() {
	for r := i.direct.Front(); r != nil && r.works == 0 && r.end <= i.out.delivered; r = i.direct.Front() {
		r.complete(core.OK, wire.CodeOK)
	}
	for r := i.sent.Front(); r != nil && r.end <= i.out.consumed; r = i.sent.Front() {
		r.complete(core.OK, wire.CodeOK)
	}
}

// close ends the connection and its operations. They move to a new connection
// if it is certain that the target has seen none of them.
func (i *initiator) close() {
	t := i.t
	delete(t.initiators, i.route)
	i.setDialing(false)
	i.end()
	first := i.queued.Front()
	stale := i.fault == rdma.RemoteAccess && i.route.lane == memoryLane
	unused := i.open && i.sent.Empty() && i.offered.Empty() && i.direct.Empty() && (first == nil || !first.started)
	again := stale || unused && (i.failure == core.PeerReset || i.failure == core.Closed)
	if stale {
		t.count(counter.VerbsStaleLeases, 1)
	} else if !again && i.failure != core.Closed {
		t.count(counter.VerbsFailed, 1)
	}
	for _, list := range []*table.List[request]{&i.direct, &i.sent, &i.offered, &i.queued} {
		for r := list.Front(); r != nil; r = list.Front() {
			if again {
				// The target itself judges the first, so this cannot repeat for ever.
				r.copied, stale = r.copied || stale, false
				t.enqueue(r, i.route.lane)
			} else {
				r.complete(i.failure, 0)
			}
		}
	}
}

// transmit moves requests into the ring or the send queue, in order.
func (i *initiator) transmit() {
	for i.out.hasRoom() && i.failure == core.OK {
		r := i.queued.Front()
		switch n := len(i.withdrawn); {
		case n > 0:
			i.out.add(&header{kind: kindWithdraw, id: i.withdrawn[n-1]})
			i.withdrawn = i.withdrawn[:n-1]
		case r == nil || i.lookingUp:
			return
		case i.mayGoDirect(r):
			if !i.goDirect(r) {
				return
			}
		default:
			i.addRecord(r)
			i.flushIfLong()
		}
	}
}

func (r *request) header() header {
	op := r.op
	h := header{
		kind: r.kind, atomic: op.Atomic, datatype: op.Datatype, flags: op.Flags, id: r.id,
		length: uint32(r.length), at: uint32(r.done), key: op.Key, offset: op.Offset, data: op.Data,
	}
	if r.kind == kindFill {
		h.key = r.token
	} else if op.Has(core.Tagged) {
		h.key = op.Tag
	}
	return h
}

// addRecord puts the next part of a request in the ring.
func (i *initiator) addRecord(r *request) {
	if r.id == 0 {
		for r.id == 0 || i.byID.Get(uint64(r.id)) != nil {
			i.lastID++
			r.id = i.lastID
		}
		i.byID.Set(uint64(r.id), r)
		r.started = true
	}
	op, h := r.op, r.header()
	switch r.kind {
	case kindOffer:
		i.out.add(&h)
		i.t.count(counter.TxDeferred, 1)
		r.moveTo(&i.offered)
		return
	case kindRead:
		i.out.add(&h)
		r.done = r.length
	default:
		n := min(r.length-r.done, i.out.maxPayload())
		if h.size = uint32(n); r.kind == kindFetch && amo.IsCompare(op.Atomic) {
			h.size *= 2
		}
		payload := i.out.add(&h)
		op.Gather(payload[:n], r.done)
		if r.kind == kindAtomic || r.kind == kindFetch {
			copy(payload[n:], op.Compare)
			amo.Swap(op.Datatype, payload, payload)
		}
		r.done += n
		i.t.count(counter.TxPayloadBytes, n)
	}
	if i.copiedTo = i.out.tail; r.done == r.length {
		r.end = i.out.tail
		r.moveTo(&i.sent)
	}
}

func (i *initiator) takeAnswers() {
	var h header
	for !i.in.empty() {
		payload, ok := i.in.peek(&h)
		if !ok || !i.takeAnswer(&h, payload) {
			i.reject()
			i.out.consumed = 0 // it proves nothing now
			return
		}
		i.in.consume(&h)
	}
}

// takeAnswer reports whether the record made sense.
func (i *initiator) takeAnswer(h *header, payload []byte) bool {
	switch r := i.byID.Get(uint64(h.id)); {
	case h.kind == kindLease:
		i.takeLease(h.key, payload)
	case h.kind == kindRevoke:
		i.leases.Delete(h.key)
	case r == nil: // it was abandoned
	case h.kind == kindFailed && core.StatusOf(h.code) != core.OK:
		r.complete(core.StatusOf(h.code), h.code)
	case h.kind == kindData && r.kind == kindRead && int(h.at)+len(payload) <= r.length:
		r.op.Scatter(int(h.at), payload)
	case h.kind == kindData && r.kind == kindFetch && len(payload) == r.length:
		amo.Swap(r.op.Datatype, r.op.Result, payload)
	case h.kind != kindAsk || r.kind != kindOffer || int(h.length) > r.length:
		return false
	case h.length == 0:
		r.complete(core.OK, wire.CodeOK)
	default:
		i.byID.Delete(uint64(r.id))
		i.away++
		r.kind, r.length, r.token, r.home, r.homeID = kindFill, int(h.length), h.key, i, r.id
		i.t.enqueue(r, bulkLane)
	}
	return true
}
