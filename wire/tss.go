package wire

// The lengths of what TSS adds to a packet.
const (
	TSSLen    = 12
	TSSSSILen = 16 // with a secure source identifier
	ICVLen    = 16 // the authentication tag that ends the packet
)

const (
	flagSSI = 0x04
	flagAN  = 0x01
	mask48  = 1<<48 - 1
)

// A TSS header precedes the PDS header of a sealed packet.
type TSS struct {
	HasSSI  bool
	AN      uint8 // 1 bit: which of the domain's two keys
	Epoch   uint16
	SDI     uint32 // secure domain; 24 bits
	SSI     uint32 // secure source, with HasSSI
	Counter uint64 // 48 bits; new for every transmission
}

// TSC returns the timestamp counter: the epoch above the counter.
func (h *TSS) TSC() uint64 { return uint64(h.Epoch)<<48 | h.Counter&mask48 }

// Parse fills h from b and returns the sealed rest, ICV included.
func (h *TSS) Parse(b []byte) (rest []byte, err error) {
	if len(b) < TSSLen {
		return nil, ErrShort
	}
	if TypeOf(b) != TypeTSS {
		return nil, ErrType
	}
	h.HasSSI, h.AN, h.SDI, h.SSI = b[0]&flagSSI != 0, b[0]&flagAN, be.Uint32(b)&mask24, 0
	if h.HasSSI {
		if len(b) < TSSSSILen {
			return nil, ErrShort
		}
		h.SSI, b = be.Uint32(b[4:8]), b[4:]
	}
	tsc := be.Uint64(b[4:TSSLen])
	h.Epoch, h.Counter = uint16(tsc>>48), tsc&mask48
	return b[TSSLen:], nil
}

// Append adds the header to b.
func (h *TSS) Append(b []byte) []byte {
	b = be.AppendUint32(b, uint32(uint8(TypeTSS)<<3|bit(h.HasSSI, flagSSI)|h.AN&flagAN)<<24|h.SDI&mask24)
	if h.HasSSI {
		b = be.AppendUint32(b, h.SSI)
	}
	return be.AppendUint64(b, h.TSC())
}
