package wire

// A Rendezvous extension follows the SES header in every packet of a
// rendezvous send. It tells the target where to read the rest.
type Rendezvous struct {
	EagerLength   uint32 // bytes pushed with the request
	Generation    uint8
	PIDonFEP      PIDonFEP
	ResourceIndex ResourceIndex
	Offset        uint64
	Key           MemoryKey
}

// Parse fills h from b and returns what follows the extension.
func (h *Rendezvous) Parse(b []byte) (rest []byte, err error) {
	if len(b) < RendezvousLen {
		return nil, ErrShort
	}
	w := be.Uint64(b)
	h.EagerLength, h.Generation = uint32(w>>32), uint8(w>>24)
	h.PIDonFEP, h.ResourceIndex = PIDonFEP(w>>12&mask12), ResourceIndex(w&mask12)
	h.Offset, h.Key = be.Uint64(b[8:16]), MemoryKey(be.Uint64(b[16:RendezvousLen]))
	return b[RendezvousLen:], nil
}

// Append adds the extension to b.
func (h *Rendezvous) Append(b []byte) []byte {
	b = be.AppendUint64(b, uint64(h.EagerLength)<<32|uint64(h.Generation)<<24|
		uint64(h.PIDonFEP&mask12)<<12|uint64(h.ResourceIndex&mask12))
	return be.AppendUint64(be.AppendUint64(b, h.Offset), uint64(h.Key))
}

// OperandLen is the length of each of the two operands of a compare-and-swap
// or masked swap. They count as payload; a narrower value fills the last bytes.
const OperandLen = 16

// An Atomic extension follows the SES header of an atomic request. The
// operands are the payload, in big-endian order.
type Atomic struct {
	Op       AtomicOp
	Datatype Datatype
	Control  uint8 // semantic_control: 0x01 cacheable, 0x02 CPU-coherent
}

// Parse fills h from b and returns what follows the extension.
func (h *Atomic) Parse(b []byte) (rest []byte, err error) {
	if len(b) < AtomicLen {
		return nil, ErrShort
	}
	h.Op, h.Datatype, h.Control = AtomicOp(b[0]), Datatype(b[1]), b[2]
	return b[AtomicLen:], nil
}

// Append adds the extension to b.
func (h *Atomic) Append(b []byte) []byte {
	return append(b, byte(h.Op), byte(h.Datatype), h.Control, 0)
}
