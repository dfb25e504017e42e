// Package wire reads and writes the headers of Ultra Ethernet Transport 1.0.
//
// A packet is a PDS header, optionally followed by an SES header, an extension
// and the payload. It either ends in a CRC trailer or is wrapped by TSS:
//
//	IP | UDP or entropy | PDS | [SES [extension] [payload]] | [CRC]
//	IP | UDP or entropy | TSS | sealed{PDS, SES, payload} | ICV
//
// Each header is a plain struct with two methods. Parse overwrites the struct
// from the front of a slice and returns the rest, which aliases that slice.
// Append adds the header's bytes to a slice. Neither allocates, given room.
// [TypeOf] says which struct a packet needs, and [Packet] decodes a whole
// packet for tools.
//
// The package knows layouts, not rules. Parse fails only when it cannot tell
// where the header ends, so a reserved opcode or version is left for the caller
// to answer. Append encodes any value, cut to the width of its field, so tests
// can build invalid packets. Reserved bits are sent as 0 and ignored on receipt.
package wire

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Port is the UDP destination port of UET, in both directions.
const Port = 4793

// EntropyLen is the length of the header that replaces UDP when UET runs
// directly over IP: a 16-bit entropy value and 16 reserved bits.
const EntropyLen = 4

// The ways in which parsing fails.
var (
	ErrShort      = errors.New("header is cut short")
	ErrType       = errors.New("reserved or unexpected PDS type")
	ErrNextHeader = errors.New("reserved or unexpected next header")
)

// A PSN is a packet sequence number. It wraps: order by Sub, never by <.
type PSN uint32

// Add returns the PSN n packets after p.
func (p PSN) Add(n int32) PSN { return p + PSN(n) }

// Sub returns how far p lies after q; it is negative if p comes first.
func (p PSN) Sub(q PSN) int32 { return int32(p - q) }

// A PDCID is one end's name for a packet delivery context. 0 means none.
type PDCID uint16

// A MessageID tells apart the messages in flight on a PDC.
type MessageID uint16

// A JobID names and authorizes a job. It has 24 bits.
type JobID uint32

// A PIDonFEP names a process on a fabric endpoint. It has 12 bits.
type PIDonFEP uint16

// A ResourceIndex names a queue or table within a process. It has 12 bits.
type ResourceIndex uint16

// The largest values that the address fields can carry.
const (
	MaxJobID         JobID         = mask24
	MaxPIDonFEP      PIDonFEP      = mask12
	MaxResourceIndex ResourceIndex = mask12
)

// A MemoryKey names a registered region.
type MemoryKey uint64

// The parts of a memory key.
const (
	KeyIdempotentSafe MemoryKey = 1 << 63    // RUDI may reach the region
	KeyOptimized      MemoryKey = 1 << 62    // the small header may reach the region
	KeyVendorMask     MemoryKey = 0xff << 48 // 0 in keys that an application chooses
	KeyRKeyMask       MemoryKey = 1<<48 - 1  // names the region, without KeyOptimized
	KeyIndexMask      MemoryKey = mask12     // names the region, with KeyOptimized
)

const (
	mask12 = 1<<12 - 1
	mask14 = 1<<14 - 1
	mask24 = 1<<24 - 1
)

var be = binary.BigEndian

// extend lengthens b by n bytes and also returns those, which the caller must
// overwrite entirely.
func extend(b []byte, n int) (all, added []byte) {
	all = slices.Grow(b, n)[:len(b)+n]
	return all, all[len(b):]
}

// bit returns mask if set is true.
func bit(set bool, mask uint8) uint8 {
	if set {
		return mask
	}
	return 0
}
