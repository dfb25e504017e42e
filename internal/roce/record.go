package roce

import (
	"encoding/binary"

	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/wire"
)

// A kind says what a record is.
type kind uint8

// From initiator to target. Those up to kindFetch succeed when the target
// consumes their last record without having answered kindFailed.
const (
	kindSend     kind = iota + 1 // a message, or part of one; key is its tag
	kindFill                     // part of an offered message; key is the token of its kindAsk
	kindWrite                    // a write, or part of one, for the target to copy
	kindRead                     // a read for the target to answer with kindData
	kindAtomic                   // operands; key is a tag if the flags say so
	kindFetch                    // one operand, and perhaps one to compare; kindData answers
	kindOffer                    // a message's envelope; kindAsk answers
	kindWithdraw                 // the operation with this id has been abandoned
	kindLookup                   // asks where a region is; kindLease answers
	kindWritten                  // the device has just carried out this write
)

// From target to initiator.
const (
	kindFailed kind = iota + 0x80 // code says why
	kindData                      // part of the result
	kindAsk                       // a receive takes length bytes of the offer
	kindLease                     // the payload is a lease on key, or empty if there is none
	kindRevoke                    // the lease on key has ended
)

// A header starts each record. Its payload follows, padded to recordAlign.
type header struct {
	kind     kind
	code     wire.ReturnCode
	atomic   wire.AtomicOp
	datatype wire.Datatype
	flags    core.Flags
	id       uint32 // of the operation, within its connection
	size     uint32 // of the payload
	length   uint32 // of the whole operation
	at       uint32 // where the payload belongs in it
	key      uint64
	offset   uint64
	data     uint64
}

const (
	headerLen   = 48
	recordAlign = 8
)

var le = binary.LittleEndian

func (h *header) has(f core.Flags) bool { return h.flags&f != 0 }

func (h *header) put(b []byte) {
	b[0], b[1], b[2], b[3] = byte(h.kind), byte(h.code), byte(h.atomic), byte(h.datatype)
	le.PutUint32(b[4:], uint32(h.flags))
	le.PutUint32(b[8:], h.id)
	le.PutUint32(b[12:], h.size)
	le.PutUint32(b[16:], h.length)
	le.PutUint32(b[20:], h.at)
	le.PutUint64(b[24:], h.key)
	le.PutUint64(b[32:], h.offset)
	le.PutUint64(b[40:], h.data)
}

func (h *header) parse(b []byte) {
	*h = header{
		kind: kind(b[0]), code: wire.ReturnCode(b[1]), atomic: wire.AtomicOp(b[2]), datatype: wire.Datatype(b[3]),
		flags: core.Flags(le.Uint32(b[4:])), id: le.Uint32(b[8:]), size: le.Uint32(b[12:]), length: le.Uint32(b[16:]),
		at: le.Uint32(b[20:]), key: le.Uint64(b[24:]), offset: le.Uint64(b[32:]), data: le.Uint64(b[40:]),
	}
}

// A lease lets an initiator's device reach a region until it is revoked.
type lease struct {
	address, length uint64
	key             uint32
	access          core.Access
}

const leaseLen = 24

func (l *lease) put(b []byte) {
	le.PutUint64(b, l.address)
	le.PutUint64(b[8:], l.length)
	le.PutUint32(b[16:], l.key)
	le.PutUint32(b[20:], uint32(l.access))
}

func parseLease(b []byte) lease {
	return lease{le.Uint64(b), le.Uint64(b[8:]), le.Uint32(b[16:]), core.Access(le.Uint32(b[20:]))}
}

func (l *lease) covers(want core.Access, offset uint64, length int) bool {
	return l.access&want != 0 && offset <= l.length && uint64(length) <= l.length-offset
}

// A lane is one of the connections from one endpoint to another. They are
// separate so that none waits for, or fails with, another.
type lane uint8

const (
	messageLane lane = iota // in order of matching; stalls while the target has no room
	bulkLane                // the data of matched messages; never stalls
	memoryLane              // writes, reads and atomics; is replaced if a lease proves stale
	lanes
)

// ringSizes are the bytes toward the target and back. The forward ones, but for
// bulk data, are just enough for one record to hold the largest tagged atomic.
var ringSizes = [lanes][2]int{
	messageLane: {128 << 10, 16 << 10},
	bulkLane:    {512 << 10, 16 << 10},
	memoryLane:  {128 << 10, 128 << 10},
}

// A greeting is the private data of a request to connect, and of its answer.
type greeting struct {
	Magic     [4]byte
	Refusal   refusal
	Lane      lane
	Port      uint16 // of the initiator's FEP
	Initiator uint32
	Target    core.Name
	Address   uint64 // of the ring that the other end writes to
	Key       uint32
}

// magic ends with the version of all that this file defines.
var magic = [4]byte{'U', 'E', 'V', 1}

// A refusal says why a request to connect was rejected.
type refusal uint8

const (
	refusedForNow refusal = iota
	refusedVersion
	refusedMemlock
)

func (g greeting) marshal() []byte {
	g.Magic = magic
	b, _ := binary.Append(nil, le, &g) // every field has a fixed size
	return b
}

// parseGreeting reports whether b is a greeting of this version. A refusal of
// any version is one.
func parseGreeting(b []byte) (g greeting, ok bool) {
	_, err := binary.Decode(b, le, &g)
	return g, err == nil && g.Lane < lanes && (g.Magic == magic || g.Refusal == refusedVersion && [3]byte(g.Magic[:]) == [3]byte(magic[:]))
}
