//go:build verbs

package roce

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/packet"
	"github.com/uet-go/uet/internal/rdma"
	"github.com/uet-go/uet/internal/table"
	"github.com/uet-go/uet/internal/timer"
)

const (
	sendDepth = 128
	// probes is how many go unanswered, over the peer timeout, before we give up.
	probes = 8
	// probeBit asks for an answer. The rest of the immediate data is the
	// position consumed, which is a multiple of recordAlign.
	probeBit = 1
)

// A role is what one end does with its connection.
type role interface {
	// serve does all that can be done now, and ends a connection that failed.
	serve()
	notify(e rdma.Event)
	expire()
}

// A conn is one end of a queue pair and its two rings.
type conn struct {
	t      *Transport
	role   role
	serial uint64 // the ID of its work requests
	id     rdma.ID
	qp     *rdma.QP
	rings  rdma.Memory
	in     inbox
	out    outbox
	theirs greeting

	works      [sendDepth]work // in progress, from head to tail
	head, tail uint
	reads      int // among them

	open     bool
	ended    bool
	failure  core.Status
	fault    rdma.Status // of the first work request to fail
	owesWord bool        // the peer waits to hear what we have consumed
	probing  bool
	silences int

	ready, stalled table.Link[conn]
	timer          timer.Timer[conn]
}

// A work is a request in the send queue: a run of the ring or part of an operation.
type work struct {
	end     position // of the run
	request *request
	read    bool
	pin     *pin        // that the part lies in
	scratch rdma.Memory // else its own registration
}

func (c *conn) init(t *Transport, r role) {
	c.t, c.role = t, r
	c.ready.Owner, c.stalled.Owner, c.timer.Owner = c, c, c
}

// named gives an error the Status that callers can test for.
func named(err error) error {
	if errors.Is(err, rdma.ErrMemlock) {
		return memlockError{err}
	}
	return err
}

type memlockError struct{ error }

func (memlockError) Unwrap() error { return core.Memlock }

// equip gives the connection's ID a queue pair, and returns the greeting that
// tells the peer where to write.
func (c *conn) equip(in, out int) (g greeting, err error) {
	t := c.t
	if c.in.ring == nil {
		b, err := unix.Mmap(-1, 0, in+out, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return g, err
		}
		if err := t.domain.Register(&c.rings, b, rdma.LocalWrite|rdma.RemoteWrite); err != nil {
			return g, errors.Join(err, unix.Munmap(b))
		}
		c.in.ring, c.out.ring = b[:in], b[in:]
	}
	if c.qp, err = t.domain.NewQP(c.id, sendDepth, 0); err != nil {
		return g, err
	}
	t.serial++
	c.serial = t.serial
	t.byQP.Set(uint64(c.qp.Number()), c)
	return greeting{Address: rdma.Address(c.in.ring), Key: c.rings.RemoteKey()}, nil
}

func (c *conn) opened(theirs greeting) {
	c.open, c.theirs = true, theirs
	c.qp.ShortenRNRWait()
	c.t.count(counter.VerbsOpened, 1)
	c.expireAt(c.t.now.Add(c.t.opts.PeerTimeout / probes))
	c.wake()
}

func (c *conn) expireAt(at packet.Time) {
	c.t.timers.Stop(&c.timer)
	c.t.timers.NoLaterThan(&c.timer, at)
}

// wake has the connection served.
func (c *conn) wake() {
	if !c.ready.Listed() && !c.ended {
		c.t.ready.PushBack(&c.ready)
	}
}

// stall has it served after the application's next call, or shortly.
func (c *conn) stall() {
	if !c.stalled.Listed() {
		c.t.stalled.PushBack(&c.stalled)
	}
}

// fail has it ended, once what has arrived has been served.
func (c *conn) fail(status core.Status) {
	if c.failure == core.OK {
		c.failure = status
	}
	c.wake()
}

// reject ends a connection whose peer broke the protocol.
func (c *conn) reject() {
	c.t.count(counter.RxMalformed, 1)
	c.in.arrived = c.in.consumed
	c.fail(core.Remote)
	c.sever()
}

// watch probes a silent peer. Counting probes, not time, keeps a pause of our
// own from being taken for the peer's.
func (c *conn) watch() {
	if c.silences++; c.silences > probes {
		c.fail(core.PeerLost)
	} else if c.silences > 1 {
		c.probing = true
		c.wake()
	}
	c.expireAt(c.t.now.Add(c.t.opts.PeerTimeout / probes))
}

// received notes the peer's write to our ring.
func (c *conn) received(wc *rdma.Completion) {
	switch {
	case wc.Status != rdma.Success:
		c.fail(core.PeerReset)
	case !wc.HasImmediate || !c.in.arrive(wc.Length) || !c.out.credit(wc.Immediate&^probeBit):
		c.reject()
	default:
		c.silences, c.owesWord = 0, c.owesWord || wc.Immediate&probeBit != 0
		c.wake()
	}
}

// completed notes the end of the oldest work request.
func (c *conn) completed(status rdma.Status) {
	if status != rdma.Success {
		c.fault = status
		if status == rdma.RetriesExpired {
			c.fail(core.PeerLost)
		}
		c.fail(core.PeerReset)
		c.sever()
		return
	}
	if w := c.retire(); w.request != nil {
		w.request.works--
	} else {
		c.out.delivered = max(c.out.delivered, w.end)
	}
	c.wake()
}

func (c *conn) retire() *work {
	w := &c.works[c.head%sendDepth]
	c.head++
	c.t.sends--
	if w.read {
		c.reads--
	}
	if w.pin != nil {
		w.pin.users--
	}
	w.scratch.Close()
	return w
}

// nextWork returns the record of the next work request, or nil if there are not
// that many free, in which case the connection will be served again.
func (c *conn) nextWork(free int) *work {
	switch {
	case int(c.tail-c.head)+free > sendDepth || c.qp == nil:
		return nil
	case c.t.sends >= maxSends:
		c.stall()
		return nil
	}
	w := &c.works[c.tail%sendDepth]
	w.end, w.request, w.read, w.pin = 0, nil, false, nil
	return w
}

// post starts the work that nextWork returned.
func (c *conn) post(w *work, r *rdma.Work) {
	c.tail++
	c.t.sends++
	c.t.count(counter.VerbsWorkRequests, 1)
	if w.read {
		c.reads++
	}
	if w.pin != nil {
		w.pin.users++
	}
	if r.ID = c.serial; c.qp.Post(r) != nil {
		c.fail(core.PeerReset)
		c.sever()
	}
}

// flush sends the new records, and with them what we have consumed.
func (c *conn) flush() {
	for c.out.sent != c.out.tail || c.owesWord || c.probing || c.in.wantsReport() {
		w := c.nextWork(1)
		if w == nil {
			return
		}
		run, end := c.out.unsent()
		var probe uint64
		// Consuming a request means success unless a record before says otherwise.
		if end == c.out.tail {
			if c.probing {
				probe = probeBit
			}
			c.in.reported, c.owesWord, c.probing = c.in.consumed, false, false
		}
		address := c.theirs.Address + uint64(c.out.index(c.out.sent))
		w.end, c.out.sent = end, end
		c.post(w, &rdma.Work{
			Opcode: rdma.WriteImmediate, Buffer: run, Memory: &c.rings, Address: address, Key: c.theirs.Key,
			Operand: uint64(c.in.reported) | probe,
			// Should a read fail, no record behind it may have arrived: they are sent again.
			Fence: c.reads > 0 && len(run) > 0,
		})
	}
}

// flushIfLong keeps the device busy while a long operation is being copied.
func (c *conn) flushIfLong() {
	if int(c.out.tail-c.out.sent) >= len(c.out.ring)/4 {
		c.flush()
	}
}

// settle returns once the device has finished with the work that uses selects,
// or has been made to by the end of the connection.
func (c *conn) settle(uses func(*work) bool) {
	last := c.tail
	for last != c.head && !uses(&c.works[(last-1)%sendDepth]) {
		last--
	}
	if !c.t.await(patience, func() bool { return c.head >= last }) {
		c.fail(core.PeerLost)
		c.sever()
	}
}

// sever destroys the queue pair and the ID, which the peer hears of.
func (c *conn) sever() {
	if c.qp != nil {
		c.t.byQP.Delete(uint64(c.qp.Number()))
		c.qp.Destroy()
		c.qp, c.t.refill = nil, c.t.refill || c.open
	}
	for c.head != c.tail {
		c.retire()
	}
	if c.id != (rdma.ID{}) {
		delete(c.t.byID, c.id)
		c.id.Destroy()
		c.id = rdma.ID{}
	}
}

// end releases everything.
func (c *conn) end() {
	c.sever()
	c.ended = true
	c.t.ready.Remove(&c.ready)
	c.t.stalled.Remove(&c.stalled)
	c.t.timers.Stop(&c.timer)
	if b := c.rings.Bytes; b != nil {
		c.rings.Close()
		_ = unix.Munmap(b) // it fails only for what was not mapped
	}
}
