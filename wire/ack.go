package wire

// Units and markers of the fields in an ACK_CC.
const (
	MPRUnit           = 128    // PSNs per unit of Ack.MPR
	ServiceTimeUnit   = 128    // nanoseconds per unit of Ack.ServiceTime
	ByteUnit          = 256    // bytes per unit of credit and of Ack.ReceivedBytes
	NoOutOfOrderCount = 0xffff // Ack.OutOfOrder is not provided
)

// An Ack is the PDS header of an ACK, ACK_CC or ACK_CCX.
type Ack struct {
	Type       Type // TypeAck, TypeAckCC or TypeAckCCX
	NextHeader NextHeader
	Marked     bool // the packet answered arrived with ECN CE
	Retx       bool // the packet answered was a retransmission
	Probe      bool // this answers a probe
	Ask        Ask

	AckPSNOffset int16  // without Probe
	ProbeOpaque  uint16 // with Probe
	CackPSN      PSN    // every PSN up to and including this is acknowledged
	SPDCID       PDCID
	DPDCID       PDCID

	// A plain ACK without an SES header that ends an encrypted PDC tells the
	// initiator where the next may start. This is the reference provider's form.
	HasExpectedPSN bool
	ExpectedPSN    PSN

	// In ACK_CC and ACK_CCX.
	CCType        CCType // 4 bits; ccx_type in ACK_CCX
	CCFlags       uint8  // 4 bits
	MPR           uint8  // receive window in MPRUnits; 0 is no limit
	SackPSNOffset int16
	SackBitmap    uint64 // bit i reports SackPSN()+i

	// In ACK_CC.
	ServiceTime   uint16 // CCNSCC: from arrival to this ACK, in ServiceTimeUnits
	RestoreWindow bool   // CCNSCC
	WindowPenalty uint8  // CCNSCC: rcv_cwnd_pend, 7 bits
	ReceivedBytes uint32 // CCNSCC: cumulative, in ByteUnits; 24 bits
	Credit        uint32 // CCCredit: cumulative, in ByteUnits; 24 bits
	OutOfOrder    uint16 // CCNSCC and CCCredit: packets held above the first hole

	// State is the opaque state of ACK_CCX. In an ACK_CC of unknown CCType its
	// first 8 bytes stand for the fields above.
	State [16]byte
}

// AckPSN returns the packet that the ACK and its SES response answer. An ACK
// with Probe names none.
func (h *Ack) AckPSN() PSN { return h.CackPSN.Add(int32(h.AckPSNOffset)) }

// SackPSN returns the packet that the low bit of SackBitmap reports.
func (h *Ack) SackPSN() PSN { return h.CackPSN.Add(int32(h.SackPSNOffset)) }

// Parse fills h from b and returns what follows the header.
func (h *Ack) Parse(b []byte) (rest []byte, err error) {
	if len(b) < AckLen {
		return nil, ErrShort
	}
	t, next, flags, named := splitFirstWord(be.Uint32(b))
	w := be.Uint64(b[4:AckLen])
	*h = Ack{}
	h.Type, h.NextHeader, h.Ask = t, NextHeader(next), Ask(flags>>1&3)
	h.Marked, h.Retx, h.Probe = flags&flagMarked != 0, flags&flagRetx != 0, flags&flagProbe != 0
	h.CackPSN, h.SPDCID, h.DPDCID = PSN(w>>32), PDCID(w>>16), PDCID(w)
	if h.Probe {
		h.ProbeOpaque = named
	} else {
		h.AckPSNOffset = int16(named)
	}
	switch t {
	case TypeAck:
		// The flag is reserved elsewhere, so without its word it means nothing.
		if flags&flagExpectedPSN != 0 && h.NextHeader == NextNone && len(b) >= AckLen+4 {
			h.HasExpectedPSN, h.ExpectedPSN = true, PSN(be.Uint32(b[AckLen:]))
			return b[AckLen+4:], nil
		}
		return b[AckLen:], nil
	case TypeAckCC:
		if len(b) < AckCCLen {
			return nil, ErrShort
		}
		h.setSack(be.Uint32(b[12:16]), be.Uint64(b[16:24]))
		h.setCCState(be.Uint64(b[24:AckCCLen]))
		return b[AckCCLen:], nil
	case TypeAckCCX:
		if len(b) < AckCCXLen {
			return nil, ErrShort
		}
		h.setSack(be.Uint32(b[12:16]), be.Uint64(b[16:24]))
		h.State = [16]byte(b[24:AckCCXLen])
		return b[AckCCXLen:], nil
	}
	return nil, ErrType
}

func (h *Ack) setSack(w uint32, bitmap uint64) {
	h.CCType, h.CCFlags, h.MPR = CCType(w>>28), uint8(w>>24)&0xf, uint8(w>>16)
	h.SackPSNOffset, h.SackBitmap = int16(w), bitmap
}

func (h *Ack) setCCState(w uint64) {
	switch h.CCType {
	case CCNSCC:
		h.ServiceTime, h.RestoreWindow, h.WindowPenalty = uint16(w>>48), w>>47&1 != 0, uint8(w>>40)&0x7f
		h.ReceivedBytes, h.OutOfOrder = uint32(w>>16)&mask24, uint16(w)
	case CCCredit:
		h.Credit, h.OutOfOrder = uint32(w>>40), uint16(w)
	default:
		be.PutUint64(h.State[:], w)
	}
}

func (h *Ack) ccState() uint64 {
	switch h.CCType {
	case CCNSCC:
		return uint64(h.ServiceTime)<<48 | uint64(bit(h.RestoreWindow, 0x80)|h.WindowPenalty&0x7f)<<40 |
			uint64(h.ReceivedBytes&mask24)<<16 | uint64(h.OutOfOrder)
	case CCCredit:
		return uint64(h.Credit)<<40 | uint64(h.OutOfOrder)
	}
	return be.Uint64(h.State[:])
}

// Append adds the header to b.
func (h *Ack) Append(b []byte) []byte {
	flags := bit(h.HasExpectedPSN, flagExpectedPSN) | bit(h.Marked, flagMarked) | bit(h.Retx, flagRetx) |
		bit(h.Probe, flagProbe) | uint8(h.Ask&3)<<1
	named := uint16(h.AckPSNOffset)
	if h.Probe {
		named = h.ProbeOpaque
	}
	b = be.AppendUint64(b, uint64(firstWord(h.Type, uint8(h.NextHeader), flags, named))<<32|uint64(h.CackPSN))
	ids := uint32(h.SPDCID)<<16 | uint32(h.DPDCID)
	if h.Type != TypeAckCC && h.Type != TypeAckCCX {
		b = be.AppendUint32(b, ids)
		if h.HasExpectedPSN {
			b = be.AppendUint32(b, uint32(h.ExpectedPSN))
		}
		return b
	}
	sack := uint32(h.CCType)<<28 | uint32(h.CCFlags&0xf)<<24 | uint32(h.MPR)<<16 | uint32(uint16(h.SackPSNOffset))
	b = be.AppendUint64(b, uint64(ids)<<32|uint64(sack))
	b = be.AppendUint64(b, h.SackBitmap)
	if h.Type == TypeAckCCX {
		return append(b, h.State[:]...)
	}
	return be.AppendUint64(b, h.ccState())
}

// A Nack is the PDS header of a NACK or NACK_CCX.
type Nack struct {
	Type       Type // TypeNack or TypeNackCCX
	NextHeader NextHeader
	Marked     bool // the packet refused arrived with ECN CE
	Retx       bool // the packet refused was a retransmission
	RUDI       bool // the packet refused was a RUDI request
	Code       NackCode
	VendorCode uint8
	PSN        PSN   // of the packet refused; with RUDI, its PacketID
	SPDCID     PDCID // 0 if the sender has no PDC
	DPDCID     PDCID
	// Payload is the PSN to start from in NEW_START_PSN, and the PSN expected
	// in other NACKs on ROD.
	Payload uint32
	// State is the rest of a NACK_CCX: 4 bits of nccx_type and 124 opaque ones.
	State [16]byte
}

// Parse fills h from b and returns what follows the header.
func (h *Nack) Parse(b []byte) (rest []byte, err error) {
	if len(b) < NackLen {
		return nil, ErrShort
	}
	t, next, flags, codes := splitFirstWord(be.Uint32(b))
	h.Type, h.NextHeader, h.Code, h.VendorCode = t, NextHeader(next), NackCode(codes>>8), uint8(codes)
	h.Marked, h.Retx, h.RUDI = flags&flagMarked != 0, flags&flagRetx != 0, flags&flagRUDI != 0
	w := be.Uint64(b[4:12])
	h.PSN, h.SPDCID, h.DPDCID = PSN(w>>32), PDCID(w>>16), PDCID(w)
	h.Payload = be.Uint32(b[12:NackLen])
	switch t {
	case TypeNack:
		h.State = [16]byte{}
		return b[NackLen:], nil
	case TypeNackCCX:
		if len(b) < NackCCXLen {
			return nil, ErrShort
		}
		h.State = [16]byte(b[NackLen:NackCCXLen])
		return b[NackCCXLen:], nil
	}
	return nil, ErrType
}

// Append adds the header to b.
func (h *Nack) Append(b []byte) []byte {
	flags := bit(h.Marked, flagMarked) | bit(h.Retx, flagRetx) | bit(h.RUDI, flagRUDI)
	codes := uint16(h.Code)<<8 | uint16(h.VendorCode)
	b = be.AppendUint64(b, uint64(firstWord(h.Type, uint8(h.NextHeader), flags, codes))<<32|uint64(h.PSN))
	b = be.AppendUint64(b, uint64(h.SPDCID)<<48|uint64(h.DPDCID)<<32|uint64(h.Payload))
	if h.Type == TypeNackCCX {
		b = append(b, h.State[:]...)
	}
	return b
}
