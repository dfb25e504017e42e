//go:build verbs

package roce

import (
	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/table"
	"github.com/uet-go/uet/wire"
)

// A target is the end of a connection that accepted it and carries out operations.
type target struct {
	conn
	source  core.Source
	current inbound

	offers  table.Map[*offer] // by the initiator's ID
	toAsk   table.List[offer]
	leases  table.Map[*pin] // by key
	lessor  *core.Endpoint  // through which they were granted
	revoked []uint64        // keys of which the initiator has yet to be told
}

// An inbound is an operation of which some records have come, or gone.
type inbound struct {
	header   // of its first record, but at moves on
	endpoint *core.Endpoint
	message  *core.Message
	region   *core.Region
}

// A verdict says what became of a record.
type verdict uint8

const (
	consumed   verdict = iota
	unfinished         // it needs more room for answers
	stalled            // the endpoint cannot take it yet
	malformed
)

func (g *target) endpoint() (*core.Endpoint, wire.ReturnCode) { return g.t.node.Find(g.theirs.Target) }

func (g *target) serve() {
	for g.volunteer(); g.out.hasRoom() && !g.in.empty() && g.takeRecord(); {
		g.volunteer()
		// Room is returned early, so that both ends copy at once.
		if g.in.wantsReport() {
			g.flush()
		}
		g.flushIfLong()
	}
	if g.failure == core.OK {
		g.flush()
		return
	}
	delete(g.t.targets, g)
	g.end()
	g.abort(g.failure)
	for _, o := range g.offers.Values() {
		o.finish(g.failure)
	}
	g.revokeAll()
}

// volunteer sends the records that answer none.
func (g *target) volunteer() {
	for n := len(g.revoked); n > 0 && g.out.hasRoom(); n-- {
		g.out.add(&header{kind: kindRevoke, key: g.revoked[n-1]})
		g.revoked = g.revoked[:n-1]
	}
	for !g.toAsk.Empty() && g.out.hasRoom() {
		g.toAsk.PopFront().ask()
	}
}

// takeRecord reports whether to go on. There is room for one answer.
func (g *target) takeRecord() bool {
	var h header
	v := malformed
	if payload, ok := g.in.peek(&h); ok {
		v = g.take(&h, payload)
	}
	switch v {
	case consumed:
		g.in.consume(&h)
		g.owesWord = g.owesWord || h.kind <= kindFetch && (h.at+h.size >= h.length || h.kind == kindRead)
	case stalled:
		g.stall()
	case malformed:
		g.reject()
	}
	return v == consumed || v == unfinished
}

func (g *target) take(h *header, payload []byte) verdict {
	switch h.kind {
	case kindFill:
		return g.fill(h, payload)
	case kindOffer:
		return g.takeOffer(h)
	case kindWritten:
		return g.written(h)
	case kindLookup:
		g.lookup(h.key)
	case kindWithdraw:
		if o := g.offers.Get(uint64(h.id)); o != nil {
			o.finish(core.Aborted)
		} else if g.current.id == h.id {
			g.abort(core.Aborted)
		}
	case kindSend, kindWrite, kindRead, kindAtomic, kindFetch:
		return g.execute(h, payload)
	default:
		return malformed
	}
	return consumed
}

// execute takes a record of an operation whose records come one after another.
func (g *target) execute(h *header, payload []byte) verdict {
	in := &g.current
	if in.id != h.id || in.endpoint == nil {
		if h.at != 0 {
			return consumed // the rest of one that has failed
		}
		g.abort(core.Aborted)
		if v := g.begin(h); in.endpoint == nil {
			return v
		}
	}
	switch {
	case in.region != nil && (!in.region.Live() || in.endpoint.Closed()):
		return g.refuse(h, wire.CodeBadKey)
	case in.message != nil && in.message.Abandoned():
		return g.refuse(h, wire.CodeCancelled)
	case in.kind == kindRead:
		return g.answerRead()
	case in.kind == kindFetch || in.kind == kindAtomic:
		return g.applyAtomic(payload)
	case h.at != in.at || h.size > in.length-in.at:
		return malformed
	case in.message != nil:
		in.message.Place(int(in.at), payload)
	default:
		copy(in.region.Bytes[in.offset+uint64(in.at):], payload)
	}
	return g.advance(h.size)
}

// begin makes h the current operation, unless it fails or must wait.
func (g *target) begin(h *header) verdict {
	in := inbound{header: *h}
	ep, code := g.endpoint()
	if ep != nil && (h.kind == kindAtomic || h.kind == kindFetch) {
		code = checkAtomic(h)
	}
	switch {
	case code != wire.CodeOK:
	case h.kind == kindSend || h.has(core.Tagged) && (h.kind == kindAtomic || h.kind == kindFetch):
		if in.message = g.match(ep, h); in.message != nil {
			break
		}
		if !h.has(core.Datagram) {
			return stalled
		}
		g.t.count(counter.RxDatagramDrops, 1)
		return consumed
	case h.has(core.WithData) && ep.Backlogged():
		return stalled
	default:
		in.region, code = ep.Authorize(wire.MemoryKey(h.key), g.theirs.Target.Job, accessOf(h), h.offset, uint64(h.length))
		if code == wire.CodeOK && h.has(core.Idempotent) && in.region.Key&wire.KeyIdempotentSafe == 0 {
			code = wire.CodeOpViolation
		}
	}
	if code != wire.CodeOK {
		return g.refuse(h, code)
	}
	in.endpoint = ep
	g.current = in
	return consumed
}

func accessOf(h *header) core.Access {
	switch {
	case h.kind == kindRead || h.kind == kindFetch && h.atomic == wire.AtomicRead:
		return core.RemoteReadable
	case h.kind == kindFetch:
		return core.RemoteReadable | core.RemoteWritable
	}
	return core.RemoteWritable
}

func (g *target) envelope(h *header) core.Envelope {
	e := core.Envelope{Source: g.source, Length: int(h.length), Tagged: h.has(core.Tagged), Described: true}
	if e.Tagged {
		e.Tag = h.key
	}
	if h.has(core.WithData) {
		e.HasData, e.Data = true, h.data
	}
	return e
}

// match finds a place for a message that comes with its data, or returns nil.
func (g *target) match(ep *core.Endpoint, h *header) *core.Message {
	if ep.Paused || ep.Backlogged() {
		return nil
	}
	e := g.envelope(h)
	m := ep.Match(&e)
	if m == nil && h.kind == kindSend && !h.has(core.Datagram) {
		return ep.Keep(&e, nil)
	}
	return m
}

// advance notes that n more bytes of the current operation have been placed.
func (g *target) advance(n uint32) verdict {
	in := &g.current
	g.t.count(counter.RxPayloadBytes, int(n))
	if in.at += n; in.at < in.length {
		return consumed
	}
	if in.message != nil {
		in.message.Finish(core.OK)
	} else if !in.has(core.Idempotent) {
		g.report(in.endpoint, in.region, &in.header)
	}
	*in = inbound{}
	return consumed
}

// report makes known a write or atomic that has finished.
func (g *target) report(ep *core.Endpoint, r *core.Region, h *header) {
	if r.Count++; h.has(core.WithData) {
		e := g.envelope(h)
		ep.NotifyWrite(&e, r, h.offset)
	}
}

func (g *target) answerRead() verdict {
	in := &g.current
	h := header{kind: kindData, id: in.id, at: in.at, size: min(in.length-in.at, uint32(g.out.maxPayload()))}
	copy(g.out.add(&h), in.region.Bytes[in.offset+uint64(in.at):])
	if in.at += h.size; in.at < in.length {
		return unfinished
	}
	*in = inbound{}
	return consumed
}

// refuse fails the operation that h belongs to.
func (g *target) refuse(h *header, code wire.ReturnCode) verdict {
	if g.current.id == h.id {
		g.abort(core.StatusOf(code))
	}
	g.t.count(counter.RxRejected, 1)
	g.out.add(&header{kind: kindFailed, id: h.id, code: code})
	return consumed
}

// abort drops the current operation, if there is one.
func (g *target) abort(status core.Status) {
	if m := g.current.message; m != nil {
		m.Finish(status)
	}
	g.current = inbound{}
}
