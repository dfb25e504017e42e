package roce

// Each direction of a connection is a ring of records. The sender builds them in
// a copy of the ring and has its device write each batch to the same place in
// the receiver's. It never writes over what the receiver has yet to consume, so
// a slow receiver holds the sender back and loses nothing.

// A position counts the bytes that have gone through a ring.
type position uint64

// A ring's size is a power of two.
type ring []byte

func (r ring) maxPayload() int { return len(r) / 8 }

func (r ring) index(p position) int { return int(p) & (len(r) - 1) }

// after returns where the next record goes, n bytes after p. Both ends skip the
// ring's last bytes once the largest record would not fit there.
func (r ring) after(p position, n int) position {
	p += position(n)
	if left := len(r) - r.index(p); left < headerLen+r.maxPayload() {
		p += position(left)
	}
	return p
}

func recordLen(payload uint32) int {
	return headerLen + (int(payload)+recordAlign-1)&^(recordAlign-1)
}

// An outbox is the sending end of a ring.
type outbox struct {
	ring
	tail      position // built
	sent      position // given to the device
	delivered position // acknowledged by the peer's device
	consumed  position // by the peer
	lapLen    int      // the bytes that the last whole lap used
}

// hasRoom reports whether any record can be added.
func (o *outbox) hasRoom() bool {
	return int(o.tail-o.consumed)+headerLen+o.maxPayload() <= len(o.ring)
}

// add appends a record and returns its payload, for the caller to fill.
func (o *outbox) add(h *header) []byte {
	at, n := o.index(o.tail), recordLen(h.size)
	h.put(o.ring[at:])
	if o.tail = o.after(o.tail, n); o.index(o.tail) == 0 {
		o.lapLen = at + n
	}
	return o.ring[at+headerLen:][:h.size]
}

// unsent returns the next run of bytes to send, and the position that follows it.
func (o *outbox) unsent() ([]byte, position) {
	at := o.index(o.sent)
	if left := position(len(o.ring) - at); o.tail-o.sent >= left {
		return o.ring[at:o.lapLen], o.sent + left
	}
	return o.ring[at:o.index(o.tail)], o.tail
}

// credit takes the low bits of the peer's position, and reports whether it can be true.
func (o *outbox) credit(low uint32) bool {
	more := position(low - uint32(o.consumed))
	if more > o.sent-o.consumed {
		return false
	}
	o.consumed += more
	return true
}

// An inbox is the receiving end of a ring.
type inbox struct {
	ring
	arrived  position
	consumed position
	reported position // to the peer, as consumed
}

// arrive notes a run of n bytes, and reports whether there was room for it.
func (i *inbox) arrive(n int) bool {
	if n%recordAlign != 0 || i.index(i.arrived)+n > len(i.ring) || n > 0 && int(i.arrived-i.reported)+n > len(i.ring) {
		return false
	}
	i.arrived = i.after(i.arrived, n)
	return true
}

func (i *inbox) empty() bool { return i.consumed == i.arrived }

// peek reads the next record, and reports whether it lies within what arrived.
func (i *inbox) peek(h *header) (payload []byte, ok bool) {
	record := i.ring[i.index(i.consumed):]
	h.parse(record)
	if h.size > uint32(i.maxPayload()) || i.after(i.consumed, recordLen(h.size)) > i.arrived {
		return nil, false
	}
	return record[headerLen:][:h.size], true
}

func (i *inbox) consume(h *header) { i.consumed = i.after(i.consumed, recordLen(h.size)) }

// wantsReport reports whether the peer may soon run short of room.
func (i *inbox) wantsReport() bool { return int(i.consumed-i.reported) >= len(i.ring)/4 }
