package wire

// The lengths of the SES headers and their extensions.
const (
	SESSmallLen             = 20
	SESMediumLen            = 32
	SESStandardLen          = 44
	SESResponseLen          = 12
	SESResponseDataLen      = 20
	SESResponseDataSmallLen = 12
	RendezvousLen           = 24
	AtomicLen               = 4
)

// The flags of an SES request.
const (
	flagDeliveryComplete = 0x20
	flagInitiatorError   = 0x10
	flagRelative         = 0x08
	flagHeaderData       = 0x04
	flagEOM              = 0x02
	flagSOM              = 0x01
)

// An SESRequest is the SES header of a request, in any of its three forms.
// Append skips the fields that a form lacks and Parse sets them to 0.
type SESRequest struct {
	// Form selects the layout: NextRequestStandard, NextRequestMedium or
	// NextRequestSmall. It travels in the PDS header, so set it before Parse.
	// Append takes any other value for the standard form.
	Form    NextHeader
	Opcode  Opcode
	Version uint8 // 2 bits; 0

	DeliveryComplete bool // answer only once the data is visible at the target
	InitiatorError   bool
	Relative         bool // PIDonFEP counts within JobID
	HasHeaderData    bool // not in the small form
	EOM              bool // last packet of the message
	SOM              bool // first packet of the message

	Generation    uint8     // of ResourceIndex
	MessageID     MessageID // standard form
	JobID         JobID
	PIDonFEP      PIDonFEP
	ResourceIndex ResourceIndex
	PayloadLength uint16 // standard form without SOM; 14 bits
	Initiator     uint32 // not in the small form
	MessageOffset uint32 // standard form without SOM
	RequestLength uint32 // of the whole message; 14 bits in the short forms

	BufferOffset uint64 // where the message starts; not in the medium form with HasHeaderData
	MatchBits    uint64 // a tag or a MemoryKey; not in the small form
	HeaderData   uint64 // standard form with SOM, or medium form with HasHeaderData
}

// MemoryKey returns the key of a write, read or atomic, which shares its field
// with the tag.
func (h *SESRequest) MemoryKey() MemoryKey { return MemoryKey(h.MatchBits) }

// RestartTokens returns the tokens of a deferrable send, which take the place
// of BufferOffset.
func (h *SESRequest) RestartTokens() (initiator, target uint32) {
	return uint32(h.BufferOffset >> 32), uint32(h.BufferOffset)
}

// SetRestartTokens stores the tokens of a deferrable send.
func (h *SESRequest) SetRestartTokens(initiator, target uint32) {
	h.BufferOffset = uint64(initiator)<<32 | uint64(target)
}

// RTRTokens returns the tokens of a ready-to-restart request, which take the
// place of MatchBits. The data sender's belongs in the high half, but the
// reference provider puts it in the low one.
func (h *SESRequest) RTRTokens() (high, low uint32) {
	return uint32(h.MatchBits >> 32), uint32(h.MatchBits)
}

// SetRTRTokens stores the tokens of a ready-to-restart request.
func (h *SESRequest) SetRTRTokens(high, low uint32) { h.MatchBits = uint64(high)<<32 | uint64(low) }

// Parse fills h from b, in the layout that h.Form names, and returns what
// follows the header: the extension, if the opcode has one, and the payload.
func (h *SESRequest) Parse(b []byte) (rest []byte, err error) {
	if len(b) < SESSmallLen {
		return nil, ErrShort
	}
	w, address := be.Uint64(b), be.Uint32(b[8:12])
	flags := uint8(w >> 48)
	h.Opcode, h.Version = Opcode(w>>56)&0x3f, flags>>6
	h.DeliveryComplete, h.InitiatorError = flags&flagDeliveryComplete != 0, flags&flagInitiatorError != 0
	h.Relative, h.HasHeaderData = flags&flagRelative != 0, flags&flagHeaderData != 0
	h.EOM, h.SOM = flags&flagEOM != 0, flags&flagSOM != 0
	h.Generation, h.JobID = uint8(w>>24), JobID(w&mask24)
	h.PIDonFEP, h.ResourceIndex = PIDonFEP(address>>16&mask12), ResourceIndex(address&mask12)
	h.BufferOffset = be.Uint64(b[12:SESSmallLen])
	h.PayloadLength, h.MessageOffset, h.HeaderData = 0, 0, 0
	if h.Form != NextRequestStandard {
		h.MessageID, h.RequestLength = 0, uint32(w>>32)&mask14
		return h.parseShortForm(b)
	}
	if len(b) < SESStandardLen {
		return nil, ErrShort
	}
	h.MessageID, h.RequestLength = MessageID(w>>32), be.Uint32(b[40:SESStandardLen])
	h.Initiator, h.MatchBits = be.Uint32(b[20:24]), be.Uint64(b[24:32])
	if v := be.Uint64(b[32:40]); h.SOM {
		h.HeaderData = v
	} else {
		h.PayloadLength, h.MessageOffset = uint16(v>>32)&mask14, uint32(v)
	}
	return b[SESStandardLen:], nil
}

func (h *SESRequest) parseShortForm(b []byte) (rest []byte, err error) {
	switch h.Form {
	case NextRequestSmall:
		h.HasHeaderData, h.Initiator, h.MatchBits = false, 0, 0
		return b[SESSmallLen:], nil
	case NextRequestMedium:
		if len(b) < SESMediumLen {
			return nil, ErrShort
		}
		h.Initiator, h.MatchBits = be.Uint32(b[20:24]), be.Uint64(b[24:SESMediumLen])
		if h.HasHeaderData {
			h.HeaderData, h.BufferOffset = h.BufferOffset, 0
		}
		return b[SESMediumLen:], nil
	}
	return nil, ErrNextHeader
}

// Append adds the header to b.
func (h *SESRequest) Append(b []byte) []byte {
	flags := h.Version<<6 | bit(h.DeliveryComplete, flagDeliveryComplete) | bit(h.InitiatorError, flagInitiatorError) |
		bit(h.Relative, flagRelative) | bit(h.HasHeaderData, flagHeaderData) | bit(h.EOM, flagEOM) | bit(h.SOM, flagSOM)
	w := uint64(h.Opcode&0x3f)<<56 | uint64(flags)<<48 | uint64(h.Generation)<<24 | uint64(h.JobID&mask24)
	address := uint32(h.PIDonFEP&mask12)<<16 | uint32(h.ResourceIndex&mask12)
	if h.Form == NextRequestSmall || h.Form == NextRequestMedium {
		return h.appendShortForm(b, w, address)
	}
	position := h.HeaderData
	if !h.SOM {
		position = uint64(h.PayloadLength&mask14)<<32 | uint64(h.MessageOffset)
	}
	b, added := extend(b, SESStandardLen)
	out := (*[SESStandardLen]byte)(added)
	be.PutUint64(out[0:], w|uint64(h.MessageID)<<32)
	be.PutUint32(out[8:], address)
	be.PutUint64(out[12:], h.BufferOffset)
	be.PutUint32(out[20:], h.Initiator)
	be.PutUint64(out[24:], h.MatchBits)
	be.PutUint64(out[32:], position)
	be.PutUint32(out[40:], h.RequestLength)
	return b
}

func (h *SESRequest) appendShortForm(b []byte, w uint64, address uint32) []byte {
	b = be.AppendUint64(b, w|uint64(h.RequestLength&mask14)<<32)
	b = be.AppendUint32(b, address)
	if h.Form == NextRequestSmall {
		return be.AppendUint64(b, h.BufferOffset)
	}
	if h.HasHeaderData {
		b = be.AppendUint64(b, h.HeaderData)
	} else {
		b = be.AppendUint64(b, h.BufferOffset)
	}
	return be.AppendUint64(be.AppendUint32(b, h.Initiator), h.MatchBits)
}

// An SESResponse is the SES header of a response, in any of its three forms.
// Append skips the fields that a form lacks and Parse sets them to 0.
type SESResponse struct {
	// Form selects the layout: NextResponse, NextResponseData or
	// NextResponseDataSmall. It travels in the PDS header, so set it before
	// Parse. Append takes any other value for NextResponse.
	Form       NextHeader
	List       List
	Opcode     ResponseOpcode
	Version    uint8 // 2 bits; 0
	Code       ReturnCode
	Generation uint8 // NextResponse: with CodeBadGeneration, the one to use

	// MessageID is the request's in NextResponse. In NextResponseData it names
	// the response itself, and ReadMessageID is the request's.
	MessageID      MessageID
	ReadMessageID  MessageID
	PayloadLength  uint16 // in the forms with data; 14 bits
	JobID          JobID
	ModifiedLength uint32 // bytes taken or returned in all; not in NextResponseDataSmall
	MessageOffset  uint32 // NextResponseData
	RequestPSN     PSN    // NextResponseDataSmall: the request answered
}

// Parse fills h from b, in the layout that h.Form names, and returns the data
// that follows the header.
func (h *SESResponse) Parse(b []byte) (rest []byte, err error) {
	if len(b) < SESResponseLen {
		return nil, ErrShort
	}
	w, third := be.Uint64(b), be.Uint32(b[8:SESResponseLen])
	*h = SESResponse{Form: h.Form}
	h.List, h.Opcode = List(w>>62), ResponseOpcode(w>>56)&0x3f
	h.Version, h.Code, h.JobID = uint8(w>>54)&3, ReturnCode(w>>48)&0x3f, JobID(w&mask24)
	switch h.Form {
	case NextResponse:
		h.MessageID, h.Generation, h.ModifiedLength = MessageID(w>>32), uint8(w>>24), third
		return b[SESResponseLen:], nil
	case NextResponseData:
		if len(b) < SESResponseDataLen {
			return nil, ErrShort
		}
		h.MessageID, h.ReadMessageID, h.PayloadLength = MessageID(w>>32), MessageID(third>>16), uint16(third)&mask14
		h.ModifiedLength, h.MessageOffset = be.Uint32(b[12:16]), be.Uint32(b[16:SESResponseDataLen])
		return b[SESResponseDataLen:], nil
	case NextResponseDataSmall:
		h.PayloadLength, h.RequestPSN = uint16(w>>32)&mask14, PSN(third)
		return b[SESResponseDataSmallLen:], nil
	}
	return nil, ErrNextHeader
}

// Append adds the header to b.
func (h *SESResponse) Append(b []byte) []byte {
	w := uint64(h.List)<<62 | uint64(h.Opcode&0x3f)<<56 | uint64(h.Version&3)<<54 | uint64(h.Code&0x3f)<<48 |
		uint64(h.JobID&mask24)
	switch h.Form {
	case NextResponseData:
		b = be.AppendUint64(b, w|uint64(h.MessageID)<<32)
		b = be.AppendUint32(b, uint32(h.ReadMessageID)<<16|uint32(h.PayloadLength&mask14))
		return be.AppendUint64(b, uint64(h.ModifiedLength)<<32|uint64(h.MessageOffset))
	case NextResponseDataSmall:
		b = be.AppendUint64(b, w|uint64(h.PayloadLength&mask14)<<32)
		return be.AppendUint32(b, uint32(h.RequestPSN))
	}
	b = be.AppendUint64(b, w|uint64(h.MessageID)<<32|uint64(h.Generation)<<24)
	return be.AppendUint32(b, h.ModifiedLength)
}
