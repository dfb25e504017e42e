package shm

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/packet"
)

const (
	ringSize  = 512 << 10
	cacheLine = 64
	// The words that one side writes and the other reads have lines of their own.
	tailAt, asleepAt, recordsAt = 0, 2 * cacheLine, 4 * cacheLine
	mappingSize                 = recordsAt + ringSize

	headerLen = 8
	// rewind is the header that sends the reader back to the start of the ring.
	rewind = ^uint64(0)
	// warmSize is how much of a ring light traffic keeps to, so that the rest of
	// its pages are never touched.
	warmSize = 32 << 10
)

// A ring carries records one way between two processes. A record is a header
// and a run of packets, and starts on a cache line. The writer stores its header
// last, having zeroed the next, so the reader waits on one word and the first
// packet comes with it. The reader alone writes the tail; it sets asleep, and the
// writer clears it.
type ring struct {
	memory   []byte
	position uint64 // this side's: the writer's head, or the reader's tail
	limit    uint64 // how far the writer knows that it may go
}

// A header describes a record. It is never 0.
type header uint64

func newHeader(length, size int, entropy packet.Entropy) header {
	return header(length)<<32 | header(size)<<16 | header(entropy)
}

func (h header) length() int             { return int(h >> 32) }
func (h header) size() int               { return int(uint16(h >> 16)) }
func (h header) entropy() packet.Entropy { return packet.Entropy(h) }

func footprint(length int) uint64 { return uint64(headerLen+length+cacheLine-1) &^ (cacheLine - 1) }

// newRingFile returns memory that has no name, and so vanishes with its users.
func newRingFile() (int, error) {
	fd, err := unix.MemfdCreate("uet", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, fmt.Errorf("memfd_create: %w", err)
	}
	if err = unix.Ftruncate(fd, mappingSize); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// mapRing refuses a file that could shrink, since touching it might then fault.
func mapRing(fd int) (ring, error) {
	var stat unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstat(fd, &stat) != nil || stat.Size != mappingSize {
		return ring{}, errors.New("not a ring")
	}
	memory, err := unix.Mmap(fd, 0, mappingSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return ring{memory: memory, limit: ringSize}, err
}

func (r *ring) word(at int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&r.memory[at])) }

func offsetOf(position uint64) int { return recordsAt + int(position%ringSize) }

// zero needs no barrier of its own: publishing the record before it is one.
func (r *ring) zero(position uint64) { clear(r.memory[offsetOf(position):][:headerLen]) }

// fits reports whether n more bytes, and the header after them, are free.
func (r *ring) fits(n uint64) bool {
	if r.position+n >= r.limit {
		r.limit = r.word(tailAt).Load() + ringSize
	}
	return r.position+n < r.limit
}

// reserve returns room for a record's packets, or nil. publish must follow.
func (r *ring) reserve(length int) []byte {
	need, used := footprint(length), r.position%ringSize
	coolsOff := need < warmSize/8 && used%warmSize+need >= warmSize && r.word(tailAt).Load() == r.position
	if skip := ringSize - used; need > skip || coolsOff {
		if !r.fits(skip + need) {
			return nil
		}
		r.zero(r.position + skip)
		r.word(offsetOf(r.position)).Store(rewind)
		r.position += skip
	} else if !r.fits(need) {
		return nil
	}
	return r.memory[offsetOf(r.position)+headerLen:][:length]
}

func (r *ring) publish(h header) {
	at := offsetOf(r.position)
	r.position += footprint(h.length())
	r.zero(r.position)
	r.word(at).Store(uint64(h))
}

// takeSleeper reports, once, that the reader has gone to sleep.
func (r *ring) takeSleeper() bool {
	return r.word(asleepAt).Load() != 0 && r.word(asleepAt).Swap(0) != 0
}

// next returns the oldest record, or a zero header. Its bytes are valid until
// release. A header that makes no sense blocks the ring for good.
func (r *ring) next() (header, []byte) {
	at := offsetOf(r.position)
	word := r.word(at).Load()
	if word == rewind {
		r.position += ringSize - r.position%ringSize
		at = recordsAt
		word = r.word(at).Load()
	}
	h := header(word)
	if h.size() == 0 || h.length() > mappingSize-at-headerLen {
		return 0, nil
	}
	r.position += footprint(h.length())
	return h, r.memory[at+headerLen:][:h.length()]
}

func (r *ring) release() { r.word(tailAt).Store(r.position) }
