// Package shm carries packets between the FEPs on one IP address through shared
// memory. They are ordinary UET packets, without a CRC, so every operation,
// order and check is as it is over the network, which takes whatever this
// package cannot.
//
// Each direction is a ring that its writer creates and passes to the reader over
// an abstract Unix socket. The socket also wakes a sleeping reader and tells each
// side when the other has gone. Neither has a name in any file system, so nothing
// outlives the processes. Only processes of one user are joined.
package shm

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/packet"
)

// Window is the most that one congestion context should keep in flight, so that
// the few which share a ring do not fill it.
const Window = ringSize * 3 / 8

const (
	// maxRecord lets the reader start on a run while the rest is being written.
	maxRecord = 17 << 10
	// tendEvery is how often a busy FEP looks for new and departed peers.
	tendEvery = 200 * time.Microsecond
	// redialAfter is how long a peer that could not be joined is left alone.
	redialAfter = time.Second
)

// A Link is one FEP's end of all its rings. It is not safe for concurrent use.
type Link struct {
	local    packet.FEP
	counters *counter.Set
	listener int
	poller   int // an epoll instance over the listener and every socket
	tendAt   packet.Time
	armed    bool

	bySocket map[int]*pipe
	outgoing map[uint16]*pipe // by the peer's port
	last     *pipe            // of those, the last used
	incoming []*pipe
	in       packet.In
}

// A pipe is a ring and the socket that it came by.
type pipe struct {
	ring
	socket   int // -1 if the peer could not be joined
	port     uint16
	writes   bool
	departed bool // its writer has gone, but may have left something
	redialAt packet.Time
}

// Descriptor returns the file that is readable, after Arm, when Receive has
// something to do.
func (l *Link) Descriptor() int { return l.poller }

// Joined reports whether any peer sends through shared memory.
func (l *Link) Joined() bool { return len(l.incoming) > 0 }

// Send takes out of b the packets that it can carry.
func (l *Link) Send(now packet.Time, b *packet.Batch) {
	kept := b.Runs[:0]
	for _, run := range b.Runs {
		if run.To.IP == l.local.IP {
			if p := l.pipeTo(now, run.To.Port); p.socket >= 0 {
				l.write(p, &run, b.Packets)
			}
		}
		if run.Count > 0 {
			kept = append(kept, run)
		}
	}
	b.Runs = kept
}

func (l *Link) pipeTo(now packet.Time, port uint16) *pipe {
	p := l.last
	if p == nil || p.port != port {
		p = l.outgoing[port]
	}
	if p == nil || p.socket < 0 && now >= p.redialAt {
		p = &pipe{port: port, writes: true, redialAt: now.Add(redialAfter)}
		if l.dial(p) != nil {
			p.socket = -1
		}
		l.outgoing[port] = p
	}
	l.last = p
	return p
}

// write moves as much of a run as there is room for.
func (l *Link) write(p *pipe, run *packet.Run, packets []packet.Out) {
	for run.Count > 0 {
		some := packets[run.First:][:min(run.Count, max(maxRecord/run.Size, 1))]
		length := (len(some)-1)*run.Size + some[len(some)-1].Len()
		room := p.reserve(length)
		if room == nil {
			return
		}
		for i := range some {
			to := room[i*run.Size:]
			copy(to[copy(to, some[i].Headers()):], some[i].Payload)
		}
		p.publish(newHeader(length, run.Size, run.Entropy))
		if p.takeSleeper() {
			ringBell(p.socket)
		}
		run.First, run.Count = run.First+len(some), run.Count-len(some)
		l.counters[counter.TxPackets] += uint64(len(some))
		l.counters[counter.TxSharedMemory] += uint64(len(some))
		l.counters[counter.TxBytes] += uint64(length)
	}
}

// Receive passes on what has arrived and returns its length.
func (l *Link) Receive(now packet.Time, deliver func(*packet.In)) (bytes int) {
	for _, p := range l.incoming {
		bytes += l.read(p, deliver)
	}
	if now >= l.tendAt && (bytes == 0 || now.Sub(l.tendAt) > tendEvery) {
		l.tendAt = now.Add(tendEvery)
		l.incoming = slices.DeleteFunc(l.incoming, func(p *pipe) bool {
			if !p.departed || p.pending() {
				return false
			}
			_ = unix.Munmap(p.memory) // it cannot fail on a whole mapping
			return true
		})
		l.tend()
	}
	return bytes
}

// read stops after a part of the window, so that ACKs keep the writer going.
func (l *Link) read(p *pipe, deliver func(*packet.In)) (bytes int) {
	for bytes < Window/4 {
		h, run := p.next()
		if h == 0 {
			break
		}
		l.in.From.Port, l.in.Entropy = p.port, h.entropy()
		bytes += headerLen + len(run)
		l.counters[counter.RxBytes] += uint64(len(run))
		for len(run) > 0 {
			n := min(h.size(), len(run))
			l.in.Bytes, run = run[:n:n], run[n:]
			l.counters[counter.RxPackets]++
			deliver(&l.in)
		}
	}
	if bytes > 0 {
		p.release()
	}
	return bytes
}

// pending reports whether next would return a record.
func (p *pipe) pending() bool {
	probe := p.ring
	h, _ := probe.next()
	return h != 0
}

// Arm has the next packet make Descriptor readable. It reports false if one has
// come already.
func (l *Link) Arm() bool {
	l.tend()
	for _, p := range l.incoming {
		if p.word(asleepAt).Store(1); p.pending() {
			return false
		}
	}
	l.armed = true
	return true
}

// Armed reports whether the last Arm still holds. Receive may undo it without
// delivering anything, by taking a bell or a new ring from under a sleeper.
func (l *Link) Armed() bool { return l.armed }

// Close releases everything.
func (l *Link) Close() error {
	err := errors.Join(unix.Close(l.listener), unix.Close(l.poller))
	for socket, p := range l.bySocket {
		err = errors.Join(err, unix.Close(socket))
		if p.writes {
			err = errors.Join(err, unix.Munmap(p.memory))
		}
	}
	for _, p := range l.incoming {
		err = errors.Join(err, unix.Munmap(p.memory))
	}
	*l = Link{}
	return err
}
