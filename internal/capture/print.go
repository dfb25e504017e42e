package capture

import (
	"encoding/hex"
	"errors"
	"strconv"
	"time"

	"github.com/uet-go/uet/wire"
)

// A Printer turns packets into text. It builds that by appending, since fmt
// and encoding/json would take most of the time of a large capture. Nothing it
// prints is text from a packet, so nothing needs escaping.
type Printer struct {
	JSON    bool // an object on one line
	Verbose bool // every field, on a line of its own
	Hex     bool // the payload too

	origin time.Time // of the first packet
	fields []Field
	line   text
}

// Format returns the packet's text, which is valid until the next call.
func (w *Printer) Format(p *Packet) []byte {
	w.line = w.line[:0]
	if w.JSON {
		w.object(p)
		return w.line
	}
	w.headline(p)
	if w.Verbose {
		w.fieldLines(p)
	}
	if w.Hex {
		w.line.word(hex.Dump(p.Payload))
	}
	return w.line
}

// Problem says what is wrong with the packet's headers, or returns "". Those
// that trimming removed are not missed.
func (p *Packet) Problem() string {
	switch short := errors.Is(p.Err, wire.ErrShort); {
	case p.Err == nil, short && p.Trimmed && p.Parsed > 0:
		return ""
	case short && p.Cut:
		return "the capture ends inside the " + p.unreadHeader() + " header"
	case short:
		return "truncated " + p.unreadHeader() + " header"
	case errors.Is(p.Err, wire.ErrType):
		return "reserved PDS type " + strconv.Itoa(int(p.Type))
	case errors.Is(p.Err, wire.ErrNextHeader):
		return "reserved next_hdr " + strconv.Itoa(int(p.Next()))
	}
	return p.Err.Error()
}

func (p *Packet) unreadHeader() string {
	if p.Type == wire.TypeTSS {
		return "TSS"
	}
	return [...]string{"PDS", "SES", "extension"}[p.Parsed]
}

func (p *Packet) protection() string {
	if p.Sealed {
		return "seal"
	}
	return "crc"
}

type text []byte

func (t *text) word(s string) { *t = append(*t, s...) }

func (t *text) flag(s string, set bool) {
	if set {
		t.word(s)
	}
}

func (t *text) number(label string, v uint32) { t.integer(label, int64(v)) }

func (t *text) integer(label string, v int64) { *t = strconv.AppendInt(append(*t, label...), v, 10) }

func (t *text) hex(label string, v uint64) {
	*t = strconv.AppendUint(append(append(*t, label...), "0x"...), v, 16)
}

func (t *text) name(label, s string) { *t = append(append(*t, label...), s...) }

func (t *text) quoted(label, s string) { *t = strconv.AppendQuote(append(*t, label...), s) }

// seconds adds a time with nine decimals.
func (t *text) seconds(label string, ns int64) {
	t.word(label)
	magnitude := uint64(ns)
	if ns < 0 {
		t.word("-")
		magnitude = -magnitude
	}
	*t = strconv.AppendUint(*t, magnitude/1e9, 10)
	point := len(*t)
	*t = strconv.AppendUint(*t, 1e9+magnitude%1e9, 10)
	(*t)[point] = '.'
}

func (w *Printer) object(p *Packet) {
	t := &w.line
	t.integer(`{"frame":`, int64(p.Frame))
	if p.Segment > 0 {
		t.integer(`,"segment":`, int64(p.Segment))
	}
	if !p.Time.IsZero() {
		t.seconds(`,"time":`, p.Time.UnixNano())
	}
	*t = p.From.Addr.AppendTo(append(*t, `,"src":"`...))
	*t = p.To.Addr.AppendTo(append(*t, `","dst":"`...))
	t.number(`","entropy":`, uint32(p.Entropy))
	if p.Port != 0 {
		t.number(`,"port":`, uint32(p.Port))
	}
	t.number(`,"dscp":`, uint32(p.TOS>>2))
	t.number(`,"ecn":`, uint32(p.TOS&3))
	t.name(`,"`, p.protection())
	t.name(`":"`, p.Integrity.String())
	t.integer(`","payload_bytes":`, int64(p.PayloadLen))
	t.flag(`,"trimmed":true`, p.Trimmed)
	t.flag(`,"cut":true`, p.Cut)
	if problem := p.Problem(); problem != "" {
		t.quoted(`,"error":`, problem)
	}
	t.word(`,"fields":{`)
	w.fields = p.AppendFields(w.fields[:0])
	for i := range w.fields {
		f := &w.fields[i]
		t.flag(",", i > 0)
		t.name(`"`, f.Name)
		t.word(`":`)
		t.flag(`"`, f.digits > 0)
		*t = f.AppendValue(*t)
		t.flag(`"`, f.digits > 0)
	}
	t.word("}")
	if w.Hex {
		*t = append(hex.AppendEncode(append(*t, `,"payload":"`...), p.Payload), '"')
	}
	t.word("}\n")
}

func (w *Printer) fieldLines(p *Packet) {
	t := &w.line
	w.fields = p.AppendFields(w.fields[:0])
	for i := range w.fields {
		f := &w.fields[i]
		t.name("    ", f.Name)
		*t = f.AppendValue(append(*t, " = "...))
		if f.Symbol != "" {
			t.name(" ", f.Symbol)
		}
		t.word("\n")
	}
}

func (w *Printer) headline(p *Packet) {
	t := &w.line
	t.integer("", int64(p.Frame))
	if p.Segment > 0 {
		t.integer(".", int64(p.Segment))
	}
	if !p.Time.IsZero() {
		if w.origin.IsZero() {
			w.origin = p.Time
		}
		t.seconds(" ", int64(p.Time.Sub(w.origin)))
	}
	*t = p.From.AppendTo(append(*t, ' '))
	*t = p.To.AppendTo(append(*t, " > "...))
	t.number(" ev=", uint32(p.Entropy))
	if p.Parsed > 0 {
		t.pds(&p.Packet)
	}
	if p.HasSESRequest() {
		t.request(&p.Packet)
	} else if p.HasSESResponse() {
		t.response(&p.SESResponse)
	}
	if p.PayloadLen > 0 && p.Err == nil {
		t.integer(" data=", int64(p.PayloadLen))
	}
	t.flag(" [CE]", p.Marked())
	t.flag(" [trimmed]", p.Trimmed)
	t.flag(" [opened]", p.Sealed && p.Type != wire.TypeTSS)
	t.flag(" [bad CRC]", p.Integrity == Bad && !p.Sealed)
	if problem := p.Problem(); problem != "" {
		t.name(" [", problem)
		t.word("]")
	}
	t.word("\n")
}

func (t *text) pds(p *wire.Packet) {
	if p.Type == wire.TypeControl {
		t.control(&p.Control)
		return
	}
	t.name(" ", p.Type.String())
	switch {
	case p.Type.IsRequest():
		h := &p.Request
		t.ids(h.SPDCID, h.DPDCID, h.Syn)
		t.number(" psn=", uint32(h.PSN))
		t.integer(" clear=", int64(h.ClearPSNOffset))
		t.flag(" retx", h.Retx)
		t.flag(" ar", h.AckRequest)
	case p.Type.IsAck():
		t.ack(&p.Ack)
	case p.Type.IsNack():
		h := &p.Nack
		t.name(" ", h.Code.String())
		t.ids(h.SPDCID, h.DPDCID, false)
		t.number(" psn=", uint32(h.PSN))
		t.flag(" rudi", h.RUDI)
		t.flag(" retx", h.Retx)
		t.flag(" m", h.Marked)
	case p.Type == wire.TypeTSS:
		t.number(" sdi=", p.TSS.SDI)
		t.number(" an=", uint32(p.TSS.AN))
		t.hex(" tsc=", p.TSS.TSC())
	case p.Type != wire.TypeUUD:
		t.number(" id=", p.RUDI.PacketID)
		t.flag(" retx", p.RUDI.Retx)
		t.flag(" m", p.RUDI.Marked)
	}
}

func (t *text) ids(source, destination wire.PDCID, syn bool) {
	t.number(" pdc=", uint32(source))
	if syn {
		t.word(">syn")
	} else {
		t.number(">", uint32(destination))
	}
}

func (t *text) control(h *wire.Control) {
	t.name(" CP ", h.ControlType.String())
	t.ids(h.SPDCID, h.DPDCID, h.Syn)
	t.number(" psn=", uint32(h.PSN))
	t.number(" payload=", h.Payload)
	t.flag(" retx", h.Retx)
	t.flag(" ar", h.AckRequest)
}

func (t *text) ack(h *wire.Ack) {
	t.ids(h.SPDCID, h.DPDCID, false)
	t.number(" cack=", uint32(h.CackPSN))
	if h.Probe {
		t.number(" probe=", uint32(h.ProbeOpaque))
	} else {
		t.number(" ack=", uint32(h.AckPSN()))
	}
	if h.SackBitmap != 0 {
		t.number(" sack=", uint32(h.SackPSN()))
		t.hex(":", h.SackBitmap)
	}
	if h.Ask != wire.AskNothing {
		t.name(" req=", h.Ask.String())
	}
	t.flag(" retx", h.Retx)
	t.flag(" m", h.Marked)
}

func (t *text) request(p *wire.Packet) {
	h := &p.SESRequest
	t.name(" | ", h.Opcode.String())
	if h.Opcode.IsAtomic() && p.Parsed > 2 {
		t.name(" ", p.Atomic.Op.String())
		t.name(" ", p.Atomic.Datatype.String())
	}
	t.number(" job=", uint32(h.JobID))
	t.number(" pid=", uint32(h.PIDonFEP))
	t.number(" ri=", uint32(h.ResourceIndex))
	t.number(" msg=", uint32(h.MessageID))
	if h.MatchBits != 0 {
		t.hex(" match=", h.MatchBits)
	}
	t.number(" at=", h.MessageOffset)
	t.number("/", h.RequestLength)
	t.flag(" som", h.SOM)
	t.flag(" eom", h.EOM)
}

func (t *text) response(h *wire.SESResponse) {
	t.name(" | ", h.Opcode.String())
	t.name(" ", h.Code.String())
	t.flag(" overflow", h.List == wire.ListOverflow)
	t.number(" job=", uint32(h.JobID))
	switch h.Form {
	case wire.NextResponse:
		t.number(" msg=", uint32(h.MessageID))
		t.number(" length=", h.ModifiedLength)
	case wire.NextResponseData:
		t.number(" msg=", uint32(h.ReadMessageID))
		t.number(" at=", h.MessageOffset)
		t.number("/", h.ModifiedLength)
	default:
		t.number(" for=", uint32(h.RequestPSN))
	}
}
