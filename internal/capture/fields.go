package capture

import (
	"encoding/hex"
	"strconv"

	"github.com/uet-go/uet/wire"
)

// A Field is one header field, under the specification's name for it.
type Field struct {
	Name   string
	Symbol string // the value's name, if it has one
	number int64
	digits int      // if not 0, the value is too wide for a JSON number...
	wide   [16]byte // ...and is the last so many hex digits of this
}

// AppendValue adds the value to b: in decimal up to 32 bits, and otherwise in
// hex with its full width.
func (f *Field) AppendValue(b []byte) []byte {
	if f.digits == 0 {
		return strconv.AppendInt(b, f.number, 10)
	}
	var text [2 * len(f.wide)]byte
	hex.Encode(text[:], f.wide[:])
	return append(append(b, "0x"...), text[len(text)-f.digits:]...)
}

type fieldList []Field

func (l *fieldList) number(name string, v uint32) {
	*l = append(*l, Field{Name: name, number: int64(v)})
}
func (l *fieldList) signed(name string, v int16) {
	*l = append(*l, Field{Name: name, number: int64(v)})
}

func (l *fieldList) named(name string, v uint8, symbol string) {
	*l = append(*l, Field{Name: name, number: int64(v), Symbol: symbol})
}

func (l *fieldList) flag(name string, set bool) {
	if set {
		l.number(name, 1)
	} else {
		l.number(name, 0)
	}
}

func (l *fieldList) bits128(name string, v [16]byte, digits int) {
	*l = append(*l, Field{Name: name, wide: v, digits: digits})
}

func (l *fieldList) bits64(name string, v uint64, digits int) {
	var wide [16]byte
	be.PutUint64(wide[8:], v)
	l.bits128(name, wide, digits)
}

// AppendFields adds the fields of the headers that could be read to list.
func (p *Packet) AppendFields(list []Field) []Field {
	l := fieldList(list)
	if p.Parsed == 0 {
		return l
	}
	if p.Sealed {
		l.tss(&p.TSS)
	}
	if p.Type != wire.TypeTSS {
		l.pds(&p.Packet)
	}
	switch {
	case p.HasSESResponse():
		l.response(&p.SESResponse)
	case p.HasSESRequest():
		l.request(&p.SESRequest)
		if p.Parsed > 2 {
			l.extension(&p.Packet)
		}
	}
	return l
}

func (l *fieldList) tss(h *wire.TSS) {
	l.flag("tss.sp", h.HasSSI)
	l.number("tss.an", uint32(h.AN))
	l.number("tss.sdi", h.SDI)
	if h.HasSSI {
		l.number("tss.ssi", h.SSI)
	}
	l.number("tss.epoch", uint32(h.Epoch))
	l.bits64("tss.counter", h.Counter, 12)
}

func (l *fieldList) pds(p *wire.Packet) {
	l.named("pds.type", uint8(p.Type), p.Type.String())
	if p.Type == wire.TypeControl {
		l.control(&p.Control)
		return
	}
	l.named("pds.next_hdr", uint8(p.Next()), p.Next().String())
	switch {
	case p.Type.IsRequest():
		l.pdsRequest(&p.Request)
	case p.Type.IsAck():
		l.ack(&p.Ack)
	case p.Type.IsNack():
		l.nack(&p.Nack)
	case p.Type != wire.TypeUUD:
		if p.Type == wire.TypeRUDIResponse {
			l.flag("pds.m", p.RUDI.Marked)
		}
		l.flag("pds.retx", p.RUDI.Retx)
		l.number("pds.pkt_id", p.RUDI.PacketID)
	}
}

func (l *fieldList) pdsRequest(h *wire.Request) {
	l.flag("pds.retx", h.Retx)
	l.flag("pds.ar", h.AckRequest)
	l.flag("pds.syn", h.Syn)
	l.signed("pds.clear_psn_offset", h.ClearPSNOffset)
	l.number("pds.psn", uint32(h.PSN))
	l.number("pds.spdcid", uint32(h.SPDCID))
	l.destination(h.Syn, h.DPDCID, h.PDCInfo, h.PSNOffset)
	if h.Type == wire.TypeRUDCC || h.Type == wire.TypeRODCC {
		l.number("pds.ccc_id", uint32(h.CCCID))
		l.number("pds.credit_target", h.CreditTarget)
	}
}

func (l *fieldList) destination(syn bool, id wire.PDCID, info uint8, offset uint16) {
	if syn {
		l.number("pds.pdc_info", uint32(info))
		l.number("pds.psn_offset", uint32(offset))
	} else {
		l.number("pds.dpdcid", uint32(id))
	}
}

func (l *fieldList) control(h *wire.Control) {
	l.named("pds.ctl_type", uint8(h.ControlType), h.ControlType.String())
	l.flag("pds.isrod", h.ROD)
	l.flag("pds.retx", h.Retx)
	l.flag("pds.ar", h.AckRequest)
	l.flag("pds.syn", h.Syn)
	l.number("pds.probe_opaque", uint32(h.ProbeOpaque))
	l.number("pds.psn", uint32(h.PSN))
	l.number("pds.spdcid", uint32(h.SPDCID))
	l.destination(h.Syn, h.DPDCID, h.PDCInfo, h.PSNOffset)
	l.number("pds.payload", h.Payload)
}

func (l *fieldList) ack(h *wire.Ack) {
	l.flag("pds.m", h.Marked)
	l.flag("pds.retx", h.Retx)
	l.flag("pds.p", h.Probe)
	l.named("pds.req", uint8(h.Ask), h.Ask.String())
	if h.Probe {
		l.number("pds.probe_opaque", uint32(h.ProbeOpaque))
	} else {
		l.signed("pds.ack_psn_offset", h.AckPSNOffset)
	}
	l.number("pds.cack_psn", uint32(h.CackPSN))
	l.number("pds.spdcid", uint32(h.SPDCID))
	l.number("pds.dpdcid", uint32(h.DPDCID))
	if h.HasExpectedPSN {
		l.number("pds.expected_psn", uint32(h.ExpectedPSN))
	}
	switch h.Type {
	case wire.TypeAckCC:
		l.named("pds.cc_type", uint8(h.CCType), h.CCType.String())
		l.sack(h)
		l.congestionState(h)
	case wire.TypeAckCCX:
		l.number("pds.ccx_type", uint32(h.CCType))
		l.sack(h)
		l.bits128("pds.ack_ccx_state", h.State, 32)
	}
}

func (l *fieldList) sack(h *wire.Ack) {
	l.number("pds.cc_flags", uint32(h.CCFlags))
	l.number("pds.mpr", uint32(h.MPR))
	l.signed("pds.sack_psn_offset", h.SackPSNOffset)
	l.bits64("pds.sack_bitmap", h.SackBitmap, 16)
}

func (l *fieldList) congestionState(h *wire.Ack) {
	switch h.CCType {
	case wire.CCNSCC:
		l.number("pds.service_time", uint32(h.ServiceTime))
		l.flag("pds.rc", h.RestoreWindow)
		l.number("pds.rcv_cwnd_pend", uint32(h.WindowPenalty))
		l.number("pds.rcvd_bytes", h.ReceivedBytes)
	case wire.CCCredit:
		l.number("pds.credit", h.Credit)
	default:
		l.bits64("pds.ack_cc_state", be.Uint64(h.State[:]), 16)
		return
	}
	l.number("pds.ooo_count", uint32(h.OutOfOrder))
}

func (l *fieldList) nack(h *wire.Nack) {
	l.flag("pds.m", h.Marked)
	l.flag("pds.retx", h.Retx)
	l.flag("pds.nt", h.RUDI)
	l.named("pds.nack_code", uint8(h.Code), h.Code.String())
	l.number("pds.vendor_code", uint32(h.VendorCode))
	if h.RUDI {
		l.number("pds.pkt_id", uint32(h.PSN))
	} else {
		l.number("pds.nack_psn", uint32(h.PSN))
	}
	l.number("pds.spdcid", uint32(h.SPDCID))
	l.number("pds.dpdcid", uint32(h.DPDCID))
	l.number("pds.payload", h.Payload)
	if h.Type == wire.TypeNackCCX {
		l.number("pds.nccx_type", uint32(h.State[0]>>4))
		l.bits128("pds.nack_ccx_state", h.State, 31)
	}
}

func (l *fieldList) request(h *wire.SESRequest) {
	l.named("ses.opcode", uint8(h.Opcode), h.Opcode.String())
	l.number("ses.ver", uint32(h.Version))
	l.flag("ses.dc", h.DeliveryComplete)
	l.flag("ses.ie", h.InitiatorError)
	l.flag("ses.rel", h.Relative)
	if h.Form != wire.NextRequestSmall {
		l.flag("ses.hd", h.HasHeaderData)
	}
	l.flag("ses.eom", h.EOM)
	l.flag("ses.som", h.SOM)
	l.number("ses.ri_generation", uint32(h.Generation))
	l.number("ses.job_id", uint32(h.JobID))
	l.number("ses.pid_on_fep", uint32(h.PIDonFEP))
	l.number("ses.resource_index", uint32(h.ResourceIndex))
	l.number("ses.request_length", h.RequestLength)
	if h.Form == wire.NextRequestStandard {
		l.standardRequest(h)
		return
	}
	if h.HasHeaderData {
		l.bits64("ses.header_data", h.HeaderData, 16)
	} else {
		l.bits64("ses.buffer_offset", h.BufferOffset, 16)
	}
	if h.Form == wire.NextRequestMedium {
		l.number("ses.initiator", h.Initiator)
		l.bits64("ses.match_bits", h.MatchBits, 16)
	}
}

func (l *fieldList) standardRequest(h *wire.SESRequest) {
	l.number("ses.message_id", uint32(h.MessageID))
	if initiator, target := h.RestartTokens(); h.Opcode.IsDeferrable() {
		l.number("ses.initiator_restart_token", initiator)
		l.number("ses.target_restart_token", target)
	} else {
		l.bits64("ses.buffer_offset", h.BufferOffset, 16)
	}
	l.number("ses.initiator", h.Initiator)
	if high, low := h.RTRTokens(); h.Opcode == wire.OpReadyToRestart {
		l.number("ses.rtr_token_hi", high)
		l.number("ses.rtr_token_lo", low)
	} else {
		l.bits64("ses.match_bits", h.MatchBits, 16)
	}
	if h.SOM {
		l.bits64("ses.header_data", h.HeaderData, 16)
	} else {
		l.number("ses.payload_length", uint32(h.PayloadLength))
		l.number("ses.message_offset", h.MessageOffset)
	}
}

func (l *fieldList) extension(p *wire.Packet) {
	if h := &p.Rendezvous; p.SESRequest.Opcode.IsRendezvous() {
		l.number("rendezvous.eager_length", h.EagerLength)
		l.number("rendezvous.read_ri_generation", uint32(h.Generation))
		l.number("rendezvous.read_pid_on_fep", uint32(h.PIDonFEP))
		l.number("rendezvous.read_resource_index", uint32(h.ResourceIndex))
		l.bits64("rendezvous.read_offset", h.Offset, 16)
		l.bits64("rendezvous.read_memory_key", uint64(h.Key), 16)
		return
	}
	h := &p.Atomic
	l.named("atomic.opcode", uint8(h.Op), h.Op.String())
	l.named("atomic.datatype", uint8(h.Datatype), h.Datatype.String())
	l.number("atomic.semantic_control", uint32(h.Control))
	if h.Op.TwoOperands() && len(p.Payload) >= 2*wire.OperandLen {
		l.bits128("atomic.compare", [wire.OperandLen]byte(p.Payload), 32)
		l.bits128("atomic.swap", [wire.OperandLen]byte(p.Payload[wire.OperandLen:]), 32)
	}
}

func (l *fieldList) response(h *wire.SESResponse) {
	l.named("ses.list", uint8(h.List), h.List.String())
	l.named("ses.opcode", uint8(h.Opcode), h.Opcode.String())
	l.number("ses.ver", uint32(h.Version))
	l.named("ses.return_code", uint8(h.Code), h.Code.String())
	l.number("ses.job_id", uint32(h.JobID))
	switch h.Form {
	case wire.NextResponse:
		l.number("ses.message_id", uint32(h.MessageID))
		l.number("ses.ri_generation", uint32(h.Generation))
		l.number("ses.modified_length", h.ModifiedLength)
	case wire.NextResponseData:
		l.number("ses.response_message_id", uint32(h.MessageID))
		l.number("ses.read_request_message_id", uint32(h.ReadMessageID))
		l.number("ses.payload_length", uint32(h.PayloadLength))
		l.number("ses.modified_length", h.ModifiedLength)
		l.number("ses.message_offset", h.MessageOffset)
	default:
		l.number("ses.payload_length", uint32(h.PayloadLength))
		l.number("ses.original_request_psn", uint32(h.RequestPSN))
	}
}
