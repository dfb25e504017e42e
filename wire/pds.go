package wire

// The lengths of the PDS headers.
const (
	RequestLen   = 12
	RequestCCLen = 16
	AckLen       = 12
	AckCCLen     = 32
	AckCCXLen    = 40
	NackLen      = 16
	NackCCXLen   = 32
	ControlLen   = 16
	RUDILen      = 8
	UUDLen       = 4
)

// MaxPSNOffset is the furthest that a packet with Syn can lie from the first
// PSN of its PDC.
const MaxPSNOffset = mask12

// The flags of the prologue. Their meaning depends on the type.
const (
	flagExpectedPSN = 0x40
	flagMarked      = 0x20
	flagROD         = 0x20
	flagRetx        = 0x10
	flagAckRequest  = 0x08
	flagProbe       = 0x08
	flagRUDI        = 0x08
	flagSyn         = 0x04
)

// TypeOf returns the type of the PDS or TSS header that b starts with, or the
// reserved type 0 if b is empty.
func TypeOf(b []byte) Type {
	if len(b) == 0 {
		return 0
	}
	return Type(b[0] >> 3)
}

// firstWord packs the prologue and the 16 bits that follow it.
func firstWord(t Type, next, flags uint8, low uint16) uint32 {
	return uint32(t)<<27 | uint32(next&0xf)<<23 | uint32(flags)<<16 | uint32(low)
}

func splitFirstWord(w uint32) (t Type, next, flags uint8, low uint16) {
	return Type(w >> 27), uint8(w>>23) & 0xf, uint8(w>>16) & 0x7f, uint16(w)
}

// destination packs the field that holds the peer's PDCID or, until the sender
// has learned that, what the peer needs to create the PDC.
func destination(syn bool, id PDCID, info uint8, offset uint16) uint16 {
	if syn {
		return uint16(info)<<12 | offset&mask12
	}
	return uint16(id)
}

func splitDestination(syn bool, v uint16) (id PDCID, info uint8, offset uint16) {
	if syn {
		return 0, uint8(v >> 12), v & mask12
	}
	return PDCID(v), 0, 0
}

// A Request is the PDS header of a RUD or ROD request.
type Request struct {
	Type           Type // TypeRUD, TypeROD, TypeRUDCC or TypeRODCC
	NextHeader     NextHeader
	Retx           bool // this is a retransmission
	AckRequest     bool
	Syn            bool  // the sender does not know the peer's PDCID yet
	PDCInfo        uint8 // with Syn; 4 bits
	ClearPSNOffset int16
	PSN            PSN
	SPDCID         PDCID
	DPDCID         PDCID  // without Syn
	PSNOffset      uint16 // with Syn; 12 bits
	CCCID          uint8  // in the CC types
	CreditTarget   uint32 // in the CC types; 24 bits, in units of 256 bytes
}

// ClearPSN returns the PSN up to which the sender holds every response.
func (h *Request) ClearPSN() PSN { return h.PSN.Add(int32(h.ClearPSNOffset)) }

// StartPSN returns the first PSN of the PDC that a packet with Syn opens.
func (h *Request) StartPSN() PSN { return h.PSN - PSN(h.PSNOffset) }

// Parse fills h from b and returns what follows the header.
func (h *Request) Parse(b []byte) (rest []byte, err error) {
	if len(b) < RequestLen {
		return nil, ErrShort
	}
	t, next, flags, clearOffset := splitFirstWord(be.Uint32(b))
	h.Type, h.NextHeader, h.ClearPSNOffset = t, NextHeader(next), int16(clearOffset)
	h.Retx, h.AckRequest, h.Syn = flags&flagRetx != 0, flags&flagAckRequest != 0, flags&flagSyn != 0
	w := be.Uint64(b[4:RequestLen])
	h.PSN, h.SPDCID = PSN(w>>32), PDCID(w>>16)
	h.DPDCID, h.PDCInfo, h.PSNOffset = splitDestination(h.Syn, uint16(w))
	switch t {
	case TypeRUD, TypeROD:
		h.CCCID, h.CreditTarget = 0, 0
		return b[RequestLen:], nil
	case TypeRUDCC, TypeRODCC:
		if len(b) < RequestCCLen {
			return nil, ErrShort
		}
		h.CCCID, h.CreditTarget = b[12], be.Uint32(b[12:RequestCCLen])&mask24
		return b[RequestCCLen:], nil
	}
	return nil, ErrType
}

// Append adds the header to b.
func (h *Request) Append(b []byte) []byte {
	flags := bit(h.Retx, flagRetx) | bit(h.AckRequest, flagAckRequest) | bit(h.Syn, flagSyn)
	b = be.AppendUint64(b, uint64(firstWord(h.Type, uint8(h.NextHeader), flags, uint16(h.ClearPSNOffset)))<<32|uint64(h.PSN))
	b = be.AppendUint32(b, uint32(h.SPDCID)<<16|uint32(destination(h.Syn, h.DPDCID, h.PDCInfo, h.PSNOffset)))
	if h.Type == TypeRUDCC || h.Type == TypeRODCC {
		b = be.AppendUint32(b, uint32(h.CCCID)<<24|h.CreditTarget&mask24)
	}
	return b
}

// A Control is a control packet. No SES header follows it.
type Control struct {
	ControlType ControlType
	ROD         bool // has meaning in NOOP and NEGOTIATION only
	Retx        bool
	AckRequest  bool
	Syn         bool
	PDCInfo     uint8 // with Syn; 4 bits
	ProbeOpaque uint16
	PSN         PSN
	SPDCID      PDCID
	DPDCID      PDCID  // without Syn
	PSNOffset   uint16 // with Syn; 12 bits
	// Payload is a message ID in ACK_REQUEST, a PSN in CLEAR_COMMAND,
	// CLEAR_REQUEST and PROBE, credit<<8 in CREDIT, and ccc_id<<24 |
	// credit_target in CREDIT_REQUEST.
	Payload uint32
}

// StartPSN returns the first PSN of the PDC that a packet with Syn opens.
func (h *Control) StartPSN() PSN { return h.PSN - PSN(h.PSNOffset) }

// Parse fills h from b and returns what follows the header.
func (h *Control) Parse(b []byte) (rest []byte, err error) {
	if len(b) < ControlLen {
		return nil, ErrShort
	}
	t, kind, flags, opaque := splitFirstWord(be.Uint32(b))
	if t != TypeControl {
		return nil, ErrType
	}
	h.ControlType, h.ProbeOpaque = ControlType(kind), opaque
	h.ROD, h.Retx = flags&flagROD != 0, flags&flagRetx != 0
	h.AckRequest, h.Syn = flags&flagAckRequest != 0, flags&flagSyn != 0
	w := be.Uint64(b[4:12])
	h.PSN, h.SPDCID = PSN(w>>32), PDCID(w>>16)
	h.DPDCID, h.PDCInfo, h.PSNOffset = splitDestination(h.Syn, uint16(w))
	h.Payload = be.Uint32(b[12:ControlLen])
	return b[ControlLen:], nil
}

// Append adds the header to b.
func (h *Control) Append(b []byte) []byte {
	flags := bit(h.ROD, flagROD) | bit(h.Retx, flagRetx) | bit(h.AckRequest, flagAckRequest) | bit(h.Syn, flagSyn)
	b = be.AppendUint64(b, uint64(firstWord(TypeControl, uint8(h.ControlType), flags, h.ProbeOpaque))<<32|uint64(h.PSN))
	return be.AppendUint64(b, uint64(h.SPDCID)<<48|uint64(destination(h.Syn, h.DPDCID, h.PDCInfo, h.PSNOffset))<<32|uint64(h.Payload))
}

// A RUDI is the PDS header of a RUDI request or response.
type RUDI struct {
	Type       Type // TypeRUDIRequest or TypeRUDIResponse
	NextHeader NextHeader
	Marked     bool // in a response: the request arrived with ECN CE
	Retx       bool
	PacketID   uint32
}

// Parse fills h from b and returns what follows the header.
func (h *RUDI) Parse(b []byte) (rest []byte, err error) {
	if len(b) < RUDILen {
		return nil, ErrShort
	}
	w := be.Uint64(b)
	t, next, flags, _ := splitFirstWord(uint32(w >> 32))
	if t != TypeRUDIRequest && t != TypeRUDIResponse {
		return nil, ErrType
	}
	h.Type, h.NextHeader, h.PacketID = t, NextHeader(next), uint32(w)
	h.Marked, h.Retx = t == TypeRUDIResponse && flags&flagMarked != 0, flags&flagRetx != 0
	return b[RUDILen:], nil
}

// Append adds the header to b.
func (h *RUDI) Append(b []byte) []byte {
	flags := bit(h.Marked, flagMarked) | bit(h.Retx, flagRetx)
	return be.AppendUint64(b, uint64(firstWord(h.Type, uint8(h.NextHeader), flags, 0))<<32|uint64(h.PacketID))
}

// A UUD is the PDS header of an unreliable datagram.
type UUD struct {
	NextHeader NextHeader
}

// Parse fills h from b and returns what follows the header.
func (h *UUD) Parse(b []byte) (rest []byte, err error) {
	if len(b) < UUDLen {
		return nil, ErrShort
	}
	t, next, _, _ := splitFirstWord(be.Uint32(b))
	if t != TypeUUD {
		return nil, ErrType
	}
	h.NextHeader = NextHeader(next)
	return b[UUDLen:], nil
}

// Append adds the header to b.
func (h *UUD) Append(b []byte) []byte {
	return be.AppendUint32(b, firstWord(TypeUUD, uint8(h.NextHeader), 0, 0))
}
