package wire

import "fmt"

// A Type is the kind of a PDS header. It has 5 bits.
type Type uint8

// The PDS types.
const (
	TypeTSS          Type = 1
	TypeRUD          Type = 2
	TypeROD          Type = 3
	TypeRUDIRequest  Type = 4
	TypeRUDIResponse Type = 5
	TypeUUD          Type = 6
	TypeAck          Type = 7
	TypeAckCC        Type = 8
	TypeAckCCX       Type = 9
	TypeNack         Type = 10
	TypeControl      Type = 11
	TypeNackCCX      Type = 12
	TypeRUDCC        Type = 13
	TypeRODCC        Type = 14
)

var typeNames = [...]string{
	TypeTSS:          "TSS",
	TypeRUD:          "RUD_REQ",
	TypeROD:          "ROD_REQ",
	TypeRUDIRequest:  "RUDI_REQ",
	TypeRUDIResponse: "RUDI_RESP",
	TypeUUD:          "UUD_REQ",
	TypeAck:          "ACK",
	TypeAckCC:        "ACK_CC",
	TypeAckCCX:       "ACK_CCX",
	TypeNack:         "NACK",
	TypeControl:      "CP",
	TypeNackCCX:      "NACK_CCX",
	TypeRUDCC:        "RUD_CC_REQ",
	TypeRODCC:        "ROD_CC_REQ",
}

func (t Type) String() string { return name(typeNames[:], uint8(t)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (t Type) Defined() bool { return defined(typeNames[:], uint8(t)) }

// IsRequest reports whether the header is a [Request].
func (t Type) IsRequest() bool { return t == TypeRUD || t == TypeRUDCC || t.IsROD() }

// IsROD reports whether the header is a [Request] on an ordered PDC.
func (t Type) IsROD() bool { return t == TypeROD || t == TypeRODCC }

// IsAck reports whether the header is an [Ack].
func (t Type) IsAck() bool { return t >= TypeAck && t <= TypeAckCCX }

// IsNack reports whether the header is a [Nack].
func (t Type) IsNack() bool { return t == TypeNack || t == TypeNackCCX }

// A NextHeader is the kind of SES header that follows a PDS header. It has 4
// bits.
type NextHeader uint8

// The SES header forms.
const (
	NextNone              NextHeader = 0
	NextRequestSmall      NextHeader = 1
	NextRequestMedium     NextHeader = 2
	NextRequestStandard   NextHeader = 3
	NextResponse          NextHeader = 4
	NextResponseData      NextHeader = 5
	NextResponseDataSmall NextHeader = 6
)

var nextHeaderNames = [...]string{
	NextNone:              "NONE",
	NextRequestSmall:      "REQUEST_SMALL",
	NextRequestMedium:     "REQUEST_MEDIUM",
	NextRequestStandard:   "REQUEST_STD",
	NextResponse:          "RESPONSE",
	NextResponseData:      "RESPONSE_DATA",
	NextResponseDataSmall: "RESPONSE_DATA_SMALL",
}

func (n NextHeader) String() string { return name(nextHeaderNames[:], uint8(n)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (n NextHeader) Defined() bool { return defined(nextHeaderNames[:], uint8(n)) }

// IsRequest reports whether the header is an [SESRequest].
func (n NextHeader) IsRequest() bool { return n >= NextRequestSmall && n <= NextRequestStandard }

// IsResponse reports whether the header is an [SESResponse].
func (n NextHeader) IsResponse() bool { return n >= NextResponse && n <= NextResponseDataSmall }

// A ControlType is the kind of a control packet. It has 4 bits.
type ControlType uint8

// The control packets (UET §3.5.16).
const (
	ControlNoop          ControlType = 0
	ControlAckRequest    ControlType = 1
	ControlClearCommand  ControlType = 2
	ControlClearRequest  ControlType = 3
	ControlCloseCommand  ControlType = 4
	ControlCloseRequest  ControlType = 5
	ControlProbe         ControlType = 6
	ControlCredit        ControlType = 7
	ControlCreditRequest ControlType = 8
	ControlNegotiation   ControlType = 9
)

var controlTypeNames = [...]string{
	ControlNoop:          "NOOP",
	ControlAckRequest:    "ACK_REQUEST",
	ControlClearCommand:  "CLEAR_COMMAND",
	ControlClearRequest:  "CLEAR_REQUEST",
	ControlCloseCommand:  "CLOSE_COMMAND",
	ControlCloseRequest:  "CLOSE_REQUEST",
	ControlProbe:         "PROBE",
	ControlCredit:        "CREDIT",
	ControlCreditRequest: "CREDIT_REQUEST",
	ControlNegotiation:   "NEGOTIATION",
}

func (c ControlType) String() string { return name(controlTypeNames[:], uint8(c)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (c ControlType) Defined() bool { return defined(controlTypeNames[:], uint8(c)) }

// TakesPSN reports whether the packet uses up a PSN, and so is acknowledged
// and resent like data.
func (c ControlType) TakesPSN() bool {
	return c == ControlNoop || c == ControlCloseCommand || c == ControlCloseRequest || c == ControlNegotiation
}

// An Ask is an ACK's req field: what it wants of the request's sender. It has
// 2 bits.
type Ask uint8

// What an ACK can ask for.
const (
	AskNothing Ask = 0
	AskClear   Ask = 1
	AskClose   Ask = 2
)

var askNames = [...]string{
	AskNothing: "NONE",
	AskClear:   "CLEAR",
	AskClose:   "CLOSE",
}

func (a Ask) String() string { return name(askNames[:], uint8(a)) }

// A CCType says which congestion state an ACK_CC carries. It has 4 bits.
type CCType uint8

// The kinds of congestion state.
const (
	CCNSCC   CCType = 0
	CCCredit CCType = 1
)

var ccTypeNames = [...]string{
	CCNSCC:   "NSCC",
	CCCredit: "CREDIT",
}

func (c CCType) String() string { return name(ccTypeNames[:], uint8(c)) }

// A NackCode says why PDS refused a packet.
type NackCode uint8

// The NACK codes (UET §3.5.12.7).
const (
	NackTrimmed              NackCode = 0x01
	NackTrimmedLastHop       NackCode = 0x02
	NackTrimmedAck           NackCode = 0x03 // reserved since edition 1.0.3: never send it
	NackNoPDC                NackCode = 0x04
	NackNoCCC                NackCode = 0x05
	NackNoBitmap             NackCode = 0x06
	NackNoPacketBuffer       NackCode = 0x07
	NackNoGuaranteedDelivery NackCode = 0x08
	NackNoMessageState       NackCode = 0x09
	NackNoResource           NackCode = 0x0a
	NackOutOfWindow          NackCode = 0x0b
	NackOutOfOrder           NackCode = 0x0d
	NackInvalidDPDCID        NackCode = 0x0e
	NackHeaderMismatch       NackCode = 0x0f
	NackClosing              NackCode = 0x10
	NackClosingInError       NackCode = 0x11
	NackNotReceived          NackCode = 0x12
	NackResponseUnavailable  NackCode = 0x13
	NackAckWithData          NackCode = 0x14
	NackInvalidSyn           NackCode = 0x15
	NackModeMismatch         NackCode = 0x16
	NackNewStartPSN          NackCode = 0x17
	NackProcessing           NackCode = 0x18
	NackUnexpectedEvent      NackCode = 0x19
	NackInferredLoss         NackCode = 0x1a
	NackExperimentalNormal   NackCode = 0xfd
	NackExperimentalError    NackCode = 0xfe
	NackExperimentalFatal    NackCode = 0xff
)

var nackCodeNames = [...]string{
	NackTrimmed:              "TRIMMED",
	NackTrimmedLastHop:       "TRIMMED_LASTHOP",
	NackTrimmedAck:           "TRIMMED_ACK",
	NackNoPDC:                "NO_PDC_AVAIL",
	NackNoCCC:                "NO_CCC_AVAIL",
	NackNoBitmap:             "NO_BITMAP",
	NackNoPacketBuffer:       "NO_PKT_BUFFER",
	NackNoGuaranteedDelivery: "NO_GTD_DEL_AVAIL",
	NackNoMessageState:       "NO_SES_MSG_AVAIL",
	NackNoResource:           "NO_RESOURCE",
	NackOutOfWindow:          "PSN_OOR_WINDOW",
	NackOutOfOrder:           "ROD_OOO",
	NackInvalidDPDCID:        "INV_DPDCID",
	NackHeaderMismatch:       "PDC_HDR_MISMATCH",
	NackClosing:              "CLOSING",
	NackClosingInError:       "CLOSING_IN_ERR",
	NackNotReceived:          "PKT_NOT_RCVD",
	NackResponseUnavailable:  "GTD_RESP_UNAVAIL",
	NackAckWithData:          "ACK_WITH_DATA",
	NackInvalidSyn:           "INVALID_SYN",
	NackModeMismatch:         "PDC_MODE_MISMATCH",
	NackNewStartPSN:          "NEW_START_PSN",
	NackProcessing:           "RCVD_SES_PROCG",
	NackUnexpectedEvent:      "UNEXP_EVENT",
	NackInferredLoss:         "RCVR_INFER_LOSS",
	NackExperimentalNormal:   "EXP_NACK_NORMAL",
	NackExperimentalError:    "EXP_NACK_ERR",
	NackExperimentalFatal:    "EXP_NACK_FATAL",
}

func (c NackCode) String() string { return name(nackCodeNames[:], uint8(c)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (c NackCode) Defined() bool { return defined(nackCodeNames[:], uint8(c)) }

func defined(names []string, v uint8) bool { return int(v) < len(names) && names[v] != "" }

// name returns the specification's name for v, or else its number.
func name(names []string, v uint8) string {
	if defined(names, v) {
		return names[v]
	}
	return fmt.Sprintf("0x%02x", v)
}
