package uet

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/packet"
)

// The caller's goroutine moves the packets: nothing lies between Post and the
// wire, or between the wire and Poll. Everything here needs the FEP's lock.

const (
	// sendBudget is how many packets go out before the link is read again.
	sendBudget = 256
	// receiveRounds is how often a busy link is read before a timer is believed.
	receiveRounds = 16
	// A poller that has found nothing for a while offers its processor to others.
	// It does so soon only if its peers may need that processor, because any other
	// taker keeps it for a whole time slice.
	yieldAfter        = 2 * time.Millisecond
	yieldAfterCrowded = 20 * time.Microsecond
	// replyWithin is how soon after a message the application must post for it
	// to count as a reply.
	replyWithin = 10 * time.Microsecond
	// While only shared memory is busy, a link that has been quiet for linkCools
	// is read once per coldRead, since the system call costs more than a message.
	linkCools = time.Millisecond
	coldRead  = 16 * time.Microsecond
	// smallBatch is the most bytes received whose ACK may wait for a reply.
	smallBatch = 2 * packet.MaxPayload
)

type driver struct {
	epoch    time.Time
	now      packet.Time // when the present batch was received
	due      packet.Time // the engine's deadline when it last sent; asking again would delay a reply
	activeAt packet.Time // when a packet last came or went
	deliver  func(*packet.In)
	out      packet.Batch
	// neighbours counts the peers on this host.
	neighbours int
	// waiting says that the last call was a poll that found nothing in shared memory.
	waiting bool

	// An application that answers each message at once gets its answer out
	// ahead of the ACK, which would otherwise cost it a system call of latency.
	deliveredAt packet.Time // of a small message with no call since; else 0
	replying    bool

	background
}

func (f *FEP) clock() packet.Time { return packet.Time(time.Since(f.epoch)) }

// poll runs the protocol for the application, and returns for how long nothing
// has happened.
func (f *FEP) poll() time.Duration {
	if f.stopped {
		return 0
	}
	if f.deliveredAt != 0 {
		f.deliveredAt, f.replying = 0, false
	}
	local := f.local != nil && f.local.Joined()
	if local {
		f.now = f.clock()
		f.calledAt.Store(int64(f.now))
		if f.waiting {
			f.local.Watch()
		}
		found := f.progressSiblings(f.now)
		if f.waiting = false; f.linkCanWait(found) {
			f.waiting = !found
			f.leave(false)
			return f.now.Sub(f.activeAt)
		}
	}
	events := f.node.Events
	bytes := f.receive()
	if !local {
		f.progressSiblings(f.now)
	}
	f.calledAt.Store(int64(f.now))
	if bytes > 0 && bytes <= smallBatch && f.node.Events != events && len(f.engine.Control().Packets) > 0 {
		f.deliveredAt = f.now
	}
	if f.deliveredAt == 0 || !f.replying || f.engine.Ready() {
		f.flush(f.now)
	}
	f.leave(bytes > 0)
	return f.now.Sub(f.activeAt)
}

// linkCanWait reports whether a poll may end with the siblings. One that has found
// something there is in more of a hurry.
func (f *FEP) linkCanWait(found bool) bool {
	gap := f.now.Sub(f.linkReadAt)
	return f.now < f.due && f.now.Sub(f.linkBusyAt) > linkCools && (gap < coldRead || found && gap < 4*coldRead)
}

// posted sends what the application has just posted or changed.
func (f *FEP) posted() {
	if f.stopped {
		return
	}
	now := f.clock()
	f.waiting = false
	f.flushSiblings(now)
	if f.transmit(now) > 0 && f.deliveredAt != 0 {
		f.replying, f.deliveredAt = now.Sub(f.deliveredAt) < replyWithin, 0
	}
	if f.deliveredAt == 0 { // else only a receive was posted, and the reply is yet to come
		f.sendControl()
	}
	f.link.Flush()
	f.due = f.engine.Deadline()
	f.leave(false)
}

// receive passes in what has arrived, runs the timers and returns the bytes.
func (f *FEP) receive() (bytes int) {
	for range receiveRounds {
		n := f.read()
		if n > 0 {
			bytes, f.activeAt = bytes+n, f.now
			f.engine.EndBatch(f.now)
		}
		if f.now < f.due || f.now < f.engine.Deadline() {
			return bytes
		}
		if n == 0 {
			break
		}
		f.sendControl()
		f.link.Flush()
	}
	f.engine.Expire(f.now)
	return bytes
}

// flush sends all that is due, ACKs first.
func (f *FEP) flush(now packet.Time) {
	f.sendControl()
	f.transmit(now)
	f.sendControl()
	f.link.Flush()
	f.due = f.engine.Deadline()
}

func (f *FEP) transmit(now packet.Time) (sent int) {
	for start := now; sent < sendBudget; {
		n := f.engine.Transmit(now, &f.out, f.chunk)
		if n == 0 {
			break
		}
		f.send(now, &f.out)
		sent, f.activeAt, f.linkBusyAt = sent+n, now, now
		if !f.engine.Ready() {
			break
		}
		// Sending takes time, which must not count toward the next round trips.
		f.link.Flush()
		now = f.clock()
		if f.calledAt.Load() >= int64(start.Add(-handOver)) {
			f.calledAt.Store(int64(now)) // a poller is not away while it sends
		}
	}
	return sent
}

func (f *FEP) sendControl() {
	if control := f.engine.Control(); len(control.Packets) > 0 {
		f.send(f.now, control)
	}
}

// patience returns how long a poller may find nothing before it yields.
func (d *driver) patience() time.Duration {
	if d.neighbours >= runtime.NumCPU() {
		return yieldAfterCrowded
	}
	return yieldAfter
}

func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
