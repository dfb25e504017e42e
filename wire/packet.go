package wire

// A Packet is a whole decoded packet, without its CRC trailer. Type, Next and
// the opcode say which of the headers hold a value; the others are stale. It is
// meant for tools: a data path parses just the headers it needs.
type Packet struct {
	Type Type

	TSS     TSS // with TypeTSS; Payload is then the sealed rest
	Request Request
	Ack     Ack
	Nack    Nack
	Control Control
	RUDI    RUDI
	UUD     UUD

	SESRequest  SESRequest  // if Next().IsRequest()
	SESResponse SESResponse // if Next().IsResponse()
	Rendezvous  Rendezvous  // if SESRequest.Opcode.IsRendezvous()
	Atomic      Atomic      // if SESRequest.Opcode.IsAtomic()

	Payload []byte
	// Parsed is how many headers the last Parse read whole, of up to three:
	// PDS (or TSS), SES and the extension.
	Parsed int
}

// Next returns the kind of SES header that the PDS header announces.
func (p *Packet) Next() NextHeader {
	switch p.Type {
	case TypeRUD, TypeROD, TypeRUDCC, TypeRODCC:
		return p.Request.NextHeader
	case TypeAck, TypeAckCC, TypeAckCCX:
		return p.Ack.NextHeader
	case TypeNack, TypeNackCCX:
		return p.Nack.NextHeader
	case TypeRUDIRequest, TypeRUDIResponse:
		return p.RUDI.NextHeader
	case TypeUUD:
		return p.UUD.NextHeader
	}
	return NextNone
}

// Parse fills p from b, which starts at the PDS or TSS header. Payload aliases
// b. After an error the first Parsed headers are valid and Payload holds the
// bytes that follow them.
func (p *Packet) Parse(b []byte) error {
	p.Type, p.Payload, p.Parsed = TypeOf(b), b, 0
	if err := p.advance(p.parsePDS(b)); err != nil {
		return err
	}
	switch next := p.Next(); {
	case next == NextNone:
		return nil
	case next.IsResponse():
		p.SESResponse.Form = next
		return p.advance(p.SESResponse.Parse(p.Payload))
	case next.IsRequest():
		p.SESRequest.Form = next
		return p.parseSESRequest()
	}
	return ErrNextHeader
}

func (p *Packet) advance(rest []byte, err error) error {
	if err == nil {
		p.Payload = rest
		p.Parsed++
	}
	return err
}

func (p *Packet) parsePDS(b []byte) (rest []byte, err error) {
	switch p.Type {
	case TypeRUD, TypeROD, TypeRUDCC, TypeRODCC:
		return p.Request.Parse(b)
	case TypeAck, TypeAckCC, TypeAckCCX:
		return p.Ack.Parse(b)
	case TypeNack, TypeNackCCX:
		return p.Nack.Parse(b)
	case TypeControl:
		return p.Control.Parse(b)
	case TypeRUDIRequest, TypeRUDIResponse:
		return p.RUDI.Parse(b)
	case TypeUUD:
		return p.UUD.Parse(b)
	case TypeTSS:
		return p.TSS.Parse(b)
	}
	if len(b) == 0 {
		return nil, ErrShort
	}
	return nil, ErrType
}

func (p *Packet) parseSESRequest() error {
	if err := p.advance(p.SESRequest.Parse(p.Payload)); err != nil {
		return err
	}
	switch op := p.SESRequest.Opcode; {
	case op.IsRendezvous():
		return p.advance(p.Rendezvous.Parse(p.Payload))
	case op.IsAtomic():
		return p.advance(p.Atomic.Parse(p.Payload))
	}
	return nil
}

// Append adds the packet to b. Type and Next override the Type and Form fields
// of the headers. A reserved Type adds only Payload.
func (p *Packet) Append(b []byte) []byte {
	b = p.appendPDS(b)
	switch next := p.Next(); {
	case next.IsResponse():
		h := p.SESResponse
		h.Form = next
		b = h.Append(b)
	case next.IsRequest():
		h := p.SESRequest
		h.Form = next
		b = h.Append(b)
		if h.Opcode.IsRendezvous() {
			b = p.Rendezvous.Append(b)
		} else if h.Opcode.IsAtomic() {
			b = p.Atomic.Append(b)
		}
	}
	return append(b, p.Payload...)
}

func (p *Packet) appendPDS(b []byte) []byte {
	switch p.Type {
	case TypeRUD, TypeROD, TypeRUDCC, TypeRODCC:
		h := p.Request
		h.Type = p.Type
		return h.Append(b)
	case TypeAck, TypeAckCC, TypeAckCCX:
		h := p.Ack
		h.Type = p.Type
		return h.Append(b)
	case TypeNack, TypeNackCCX:
		h := p.Nack
		h.Type = p.Type
		return h.Append(b)
	case TypeControl:
		return p.Control.Append(b)
	case TypeRUDIRequest, TypeRUDIResponse:
		h := p.RUDI
		h.Type = p.Type
		return h.Append(b)
	case TypeUUD:
		return p.UUD.Append(b)
	case TypeTSS:
		return p.TSS.Append(b)
	}
	return b
}
