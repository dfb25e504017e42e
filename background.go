package uet

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/packet"
)

// One goroutine takes over whenever the application stops polling, so that
// acknowledgements and incoming writes never depend on the application. While
// the application polls it only looks in now and then; otherwise it sleeps on
// the link's descriptors.

const (
	// handOver is how long the application must have been away.
	handOver = 200 * time.Microsecond
	// The goroutine looks in at intervals that grow from the first to the last.
	firstLook = 500 * time.Microsecond
	lastLook  = 4 * time.Millisecond
	// spinFor is how long a blocking call polls in vain before it sleeps, since
	// being woken doubles the latency.
	spinFor = 100 * time.Microsecond
	// briefSleep is the length below which a sleep was not worth its waking.
	briefSleep = 60 * time.Microsecond
	// settleRounds is how many empty reads show that every socket is empty.
	settleRounds = 16
)

var oneRing = binary.NativeEndian.AppendUint64(nil, 1)

type background struct {
	chunk       int     // packets to build between two readings of the clock
	processors  int     // that this process may use at once
	bell        int     // an eventfd that ends the goroutine's sleep on the link
	rings       [8]byte // the count that the goroutine reads from it
	nudge       chan struct{}
	done        chan struct{}
	parkedUntil packet.Time // the end of its last sleep on the link; 0 if that was cut short
	parkedAt    packet.Time // the start of that sleep
	brisk       bool        // a packet ended it at once
	sleepers    []chan struct{}
	spare       []chan struct{}
	events      uint64 // as the sleepers last saw them
	lingering   bool   // a sleeper waits for something other than a completion
	stopped     bool

	// The goroutine reads these without the lock.
	calledAt atomic.Int64 // when the application last ran the protocol
	needed   atomic.Bool  // there are sleepers, or it is to stop
}

func (f *FEP) start() (err error) {
	if f.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return fmt.Errorf("uet: eventfd: %w", err)
	}
	f.chunk, f.processors = 16, min(runtime.NumCPU(), runtime.GOMAXPROCS(0))
	if burst := f.link.Info().Burst; burst > 0 {
		f.chunk = 64
	}
	f.epoch = time.Now().Add(-time.Second) // so that no reading is 0
	f.deliver = func(in *packet.In) { f.engine.Receive(f.now, in) }
	f.nudge, f.done = make(chan struct{}, 1), make(chan struct{})
	go f.run()
	return nil
}

func (f *FEP) stop() error {
	f.mu.Lock()
	f.stopped = true
	f.wakeSleepers()
	f.unpark()
	f.summon()
	f.mu.Unlock()
	<-f.done
	return unix.Close(f.bell)
}

func (f *FEP) run() {
	defer close(f.done)
	files := []unix.PollFd{{Fd: int32(f.bell), Events: unix.POLLIN}}
	for _, fd := range slices.Concat(f.descriptors(), f.siblingDescriptors()) {
		files = append(files, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	timer, look := time.NewTimer(lastLook), firstLook
	defer timer.Stop()
	for {
		// The lock is left alone while the application polls, which would
		// otherwise pay for waking us.
		if f.unattended() {
			f.mu.Lock()
			if f.parkedUntil = 0; f.stopped {
				f.mu.Unlock()
				return
			}
			if f.unattended() {
				f.serve(files)
				look = firstLook
				continue
			}
			f.mu.Unlock() // it was only a long call
		}
		timer.Reset(look)
		look = min(2*look, lastLook)
		select {
		case <-timer.C:
		case <-f.nudge:
		}
	}
}

// unattended reports whether the goroutine should run the protocol.
func (f *FEP) unattended() bool {
	return f.needed.Load() || f.clock().Sub(packet.Time(f.calledAt.Load())) > handOver
}

// serve runs the protocol once. It is called with the lock and releases it,
// sleeping afterwards if there is nothing to do.
func (f *FEP) serve(files []unix.PollFd) {
	f.deliveredAt, f.replying = 0, false
	bytes := 0
	for i := 0; i < settleRounds && bytes == 0; i++ {
		if bytes = f.receive(); !slices.ContainsFunc(files[1:], func(p unix.PollFd) bool { return p.Revents != 0 }) {
			break
		}
	}
	active := f.siblings != nil && f.serveSiblings()
	f.flush(f.now)
	if f.lingering || f.events != f.node.Events {
		f.wakeSleepers()
	}
	deadline := min(f.engine.Deadline(), f.siblingDeadline())
	if bytes > 0 || active {
		f.brisk = f.brisk || f.now.Sub(f.parkedAt) < briefSleep
	}
	if bytes > 0 || active || f.engine.Ready() || f.lingers() {
		f.mu.Unlock()
		clearEvents(files)
		return
	}
	f.parkedUntil, f.parkedAt, f.brisk = deadline, f.now, false
	f.mu.Unlock()

	// A system call keeps its processor until the runtime notices, which can take
	// 10 ms. If there is only one, whoever is waiting for it must go first.
	if runtime.Gosched(); !f.unattended() {
		f.mu.Lock()
		f.parkedUntil = 0
		f.mu.Unlock()
		return
	}
	var timeout *unix.Timespec
	if deadline != packet.Never {
		left := unix.NsecToTimespec(int64(max(deadline.Sub(f.clock()), 0)))
		timeout = &left
	}
	if _, err := unix.Ppoll(files, timeout, nil); err == nil && files[0].Revents != 0 {
		_, _ = unix.Read(f.bell, f.rings[:]) // only to silence it
	}
}

// lingers reports whether the goroutine should look again rather than sleep. It
// does so while packets come so briskly that a sleep would cost both ends more,
// unless the application or its neighbours need the processor.
func (f *FEP) lingers() bool {
	return f.brisk && f.now.Sub(f.activeAt) < briefSleep && f.processors > f.neighbours+1
}

func clearEvents(files []unix.PollFd) {
	for i := range files {
		files[i].Revents = 0
	}
}

// summon has the goroutine take over now.
func (f *FEP) summon() {
	f.needed.Store(true)
	select {
	case f.nudge <- struct{}{}:
	default:
	}
}

func (f *FEP) unpark() {
	if f.parkedUntil != 0 {
		f.parkedUntil = 0
		_, _ = unix.Write(f.bell, oneRing) // it fails only if it is ringing already
	}
}

// leave is the last step of each application call. stirred says that the call
// took packets that the goroutine may have been waiting for, or left it work that
// the engine has yet to see.
func (f *FEP) leave(stirred bool) {
	if f.parkedUntil != 0 && (stirred || f.engine.Ready() || min(f.engine.Deadline(), f.siblingDeadline()) < f.parkedUntil) {
		f.unpark()
	}
	if f.events != f.node.Events {
		f.wakeSleepers()
	}
}

func (f *FEP) wakeSleepers() {
	f.events = f.node.Events
	if len(f.sleepers) == 0 {
		return
	}
	for _, wake := range f.sleepers {
		wake <- struct{}{}
	}
	f.sleepers = f.sleepers[:0]
	f.needed.Store(false)
}

// await runs the protocol until done says yes or ctx ends. It is called with the
// lock, and lets go of it meanwhile.
func (f *FEP) await(ctx context.Context, done func() bool) error {
	for since := packet.Time(0); !done(); {
		if err := ctx.Err(); err != nil {
			return err
		}
		if f.stopped {
			return ErrClosed
		}
		idle := f.poll()
		if done() {
			break
		}
		if since == 0 {
			since = f.now
		}
		if idle = min(idle, f.now.Sub(since)); idle > spinFor {
			f.sleep(ctx)
			since = 0
			continue
		}
		stalled := idle > f.patience()
		f.mu.Unlock()
		if stalled {
			yield()
		}
		f.mu.Lock()
	}
	return nil
}

// sleep leaves the link to the goroutine until something completes.
func (f *FEP) sleep(ctx context.Context) {
	var wake chan struct{}
	if n := len(f.spare); n > 0 {
		wake, f.spare = f.spare[n-1], f.spare[:n-1]
	} else {
		wake = make(chan struct{}, 1)
	}
	f.sleepers = append(f.sleepers, wake)
	f.summon()
	f.mu.Unlock()
	select {
	case <-wake:
		f.mu.Lock()
	case <-ctx.Done():
		f.mu.Lock()
		if i := slices.Index(f.sleepers, wake); i >= 0 {
			f.sleepers = slices.Delete(f.sleepers, i, i+1)
			f.needed.Store(len(f.sleepers) > 0)
		} else {
			<-wake
		}
	}
	f.spare = append(f.spare, wake)
}
