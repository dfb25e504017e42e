//go:build verbs

package roce

import (
	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/table"
	"github.com/uet-go/uet/wire"
)

// An offer is a message whose data stays with its sender until a receive has
// matched it. The data then comes on the bulk lane.
type offer struct {
	from    *target
	id      uint32
	message *core.Message
	token   uint64 // 0 until it has been asked for
	filled  int
	link    table.Link[offer]
}

func (g *target) takeOffer(h *header) verdict {
	ep, code := g.endpoint()
	switch {
	case g.offers.Get(uint64(h.id)) != nil:
		return malformed
	case ep == nil:
		return g.refuse(h, code)
	case ep.Paused || ep.Backlogged():
		return stalled
	}
	e, o := g.envelope(h), g.t.offers.Get()
	o.from, o.id, o.link.Owner = g, h.id, o
	if o.message = ep.Match(&e); o.message != nil {
		o.Resume(o.message)
	} else if o.message = ep.Keep(&e, o); o.message == nil {
		g.t.offers.Put(o)
		return stalled
	}
	g.offers.Set(uint64(h.id), o)
	return consumed
}

// Resume is part of core.Resumer.
func (o *offer) Resume(*core.Message) {
	o.from.toAsk.PushBack(&o.link)
	o.from.wake()
}

func (o *offer) ask() {
	g, room := o.from, o.message.Room()
	if o.message.Abandoned() {
		g.out.add(&header{kind: kindFailed, id: o.id, code: wire.CodeCancelled})
		o.finish(core.Canceled)
		return
	}
	g.t.serial++
	o.token = g.t.serial
	g.t.asked.Set(o.token, o)
	g.out.add(&header{kind: kindAsk, id: o.id, length: uint32(room), key: o.token})
	if room == 0 {
		o.finish(core.OK)
	}
}

// fill places part of an offer that was made on another connection.
func (g *target) fill(h *header, payload []byte) verdict {
	o := g.t.asked.Get(h.key)
	switch {
	case o == nil || o.from.source != g.source:
		return g.refuse(h, wire.CodeCancelled)
	case o.message.Abandoned():
		o.finish(core.Canceled)
		return g.refuse(h, wire.CodeCancelled)
	case int(h.at) != o.filled || len(payload) > o.message.Room()-o.filled:
		return malformed
	}
	o.message.Place(o.filled, payload)
	g.t.count(counter.RxPayloadBytes, len(payload))
	if o.filled += len(payload); o.filled == o.message.Room() {
		o.finish(core.OK)
	}
	return consumed
}

func (o *offer) finish(status core.Status) {
	g, m := o.from, o.message
	g.offers.Delete(uint64(o.id))
	g.toAsk.Remove(&o.link)
	g.t.asked.Delete(o.token)
	g.t.offers.Put(o)
	m.Finish(status)
}
