package wire

import (
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

var sampleWrite = SESRequest{
	Form: NextRequestStandard, Opcode: OpWrite, DeliveryComplete: true, Relative: true, EOM: true, MessageID: 0x0102,
	Generation: 3, JobID: 0x040506, PIDonFEP: 0x708, ResourceIndex: 0x90a, BufferOffset: 0x1112131415161718,
	Initiator: 0x21222324, MatchBits: 0x3132333435363738, PayloadLength: 0x2001, MessageOffset: 0x41424344, RequestLength: 0x51525354,
}

// The bytes were laid out from the field tables, not by Append.
var samples = map[string]struct {
	bytes  string
	packet Packet
}{
	"RUD write": {
		"1198 fffe 01020304 0011 0022  012a 0102 03040506 0708 090a 1112131415161718 21222324 3132333435363738 00002001 41424344 51525354",
		Packet{Type: TypeRUD, Parsed: 2, SESRequest: sampleWrite, Request: Request{
			Type: TypeRUD, NextHeader: NextRequestStandard, Retx: true, AckRequest: true, ClearPSNOffset: -2, PSN: 0x01020304, SPDCID: 0x11, DPDCID: 0x22,
		}},
	},
	"ROD with credit and syn, small atomic": {
		"7084 ffff 00000009 0001 1abc 07010203  0303 0008 00000001 0002 0003 0000000000000010  02070100",
		Packet{
			Type: TypeRODCC, Parsed: 3, Atomic: Atomic{Op: AtomicSum, Datatype: Uint64, Control: 1},
			Request: Request{
				Type: TypeRODCC, NextHeader: NextRequestSmall, Syn: true, ClearPSNOffset: -1, PSN: 9, SPDCID: 1,
				PDCInfo: 1, PSNOffset: 0xabc, CCCID: 7, CreditTarget: 0x010203,
			},
			SESRequest: SESRequest{
				Form: NextRequestSmall, Opcode: OpAtomic, SOM: true, EOM: true, RequestLength: 8, JobID: 1, PIDonFEP: 2, ResourceIndex: 3, BufferOffset: 16,
			},
		},
	},
	"UUD, medium with header data": {
		"3100 0000  0707 0000 00000001 0000 0000 00000000000000aa 00000005 0000000000000006",
		Packet{Type: TypeUUD, Parsed: 2, UUD: UUD{NextRequestMedium}, SESRequest: SESRequest{
			Form: NextRequestMedium, Opcode: OpDatagramSend, HasHeaderData: true, SOM: true, EOM: true, JobID: 1, HeaderData: 0xaa, Initiator: 5, MatchBits: 6,
		}},
	},
	"RUDI, rendezvous": {
		"2190 0000 00000007  0601 0001 00000000 0000 0000 0000000000000000 00000000 0000000000000000 00000000000000bb 00000100" +
			"00000010 01 002 003 0000000000000004 8000000000000005",
		Packet{
			Type: TypeRUDIRequest, Parsed: 3, RUDI: RUDI{Type: TypeRUDIRequest, NextHeader: NextRequestStandard, Retx: true, PacketID: 7},
			SESRequest: SESRequest{Form: NextRequestStandard, Opcode: OpRendezvousSend, SOM: true, MessageID: 1, HeaderData: 0xbb, RequestLength: 256},
			Rendezvous: Rendezvous{EagerLength: 16, Generation: 1, PIDonFEP: 2, ResourceIndex: 3, Offset: 4, Key: KeyIdempotentSafe | 5},
		},
	},
	"ACK_CC with a response": {
		"4232 0005 fffffffe 0001 0002 00 08 0002 8000000000000001 0003 84 050607 0009  411b 0102 03040506 00000010",
		Packet{
			Type: TypeAckCC, Parsed: 2,
			Ack: Ack{
				Type: TypeAckCC, NextHeader: NextResponse, Marked: true, Retx: true, Ask: AskClear, AckPSNOffset: 5, CackPSN: math.MaxUint32 - 1,
				SPDCID: 1, DPDCID: 2, MPR: 8, SackPSNOffset: 2, SackBitmap: 1<<63 | 1, ServiceTime: 3, RestoreWindow: true, WindowPenalty: 4,
				ReceivedBytes: 0x050607, OutOfOrder: 9,
			},
			SESResponse: SESResponse{
				Form: NextResponse, List: ListOverflow, Opcode: Response, Code: CodeBadJobID, MessageID: 0x102, Generation: 3, JobID: 0x040506, ModifiedLength: 16,
			},
		},
	},
	"probe answer with credit": {
		"4008 beef 00000001 0001 0002 10 00 0000 0000000000000000 0a0b0c 000000 ffff",
		Packet{Type: TypeAckCC, Parsed: 1, Ack: Ack{
			Type: TypeAckCC, Probe: true, ProbeOpaque: 0xbeef, CackPSN: 1, SPDCID: 1, DPDCID: 2, CCType: CCCredit, Credit: 0x0a0b0c, OutOfOrder: NoOutOfOrderCount,
		}},
	},
	"closing ACK": {
		"3840 0000 00000001 0001 0002 00000063",
		Packet{Type: TypeAck, Parsed: 1, Ack: Ack{Type: TypeAck, CackPSN: 1, SPDCID: 1, DPDCID: 2, HasExpectedPSN: true, ExpectedPSN: 99}},
	},
	"RUDI read data": {
		"2aa0 0000 00000007  0201 0001 00000002 0003 2000 00000004 00000005",
		Packet{
			Type: TypeRUDIResponse, Parsed: 2, RUDI: RUDI{Type: TypeRUDIResponse, NextHeader: NextResponseData, Marked: true, PacketID: 7},
			SESResponse: SESResponse{
				Form: NextResponseData, Opcode: ResponseWithData, Code: CodeOK, MessageID: 1, JobID: 2, ReadMessageID: 3,
				PayloadLength: 8192, ModifiedLength: 4, MessageOffset: 5,
			},
		},
	},
	"NACK": {
		"5038 0d 07 00000005 0001 0002 00000004",
		Packet{Type: TypeNack, Parsed: 1, Nack: Nack{
			Type: TypeNack, Marked: true, Retx: true, RUDI: true, Code: NackOutOfOrder, VendorCode: 7, PSN: 5, SPDCID: 1, DPDCID: 2, Payload: 4,
		}},
	},
	"probe": {
		"5b08 1234 00000000 0001 0002 00000040",
		Packet{Type: TypeControl, Parsed: 1, Control: Control{ControlType: ControlProbe, AckRequest: true, ProbeOpaque: 0x1234, SPDCID: 1, DPDCID: 2, Payload: 64}},
	},
	"TSS": {
		"0d 010203 0a0b0c0d 0001 000000000002",
		Packet{Type: TypeTSS, Parsed: 1, TSS: TSS{HasSSI: true, AN: 1, SDI: 0x010203, SSI: 0x0a0b0c0d, Epoch: 1, Counter: 2}},
	},
}

func TestLayouts(t *testing.T) {
	for name, s := range samples {
		t.Run(name, func(t *testing.T) {
			b, want := append(unhex(s.bytes), "data"...), s.packet
			want.Payload = []byte("data")
			var got Packet
			require.NoError(t, got.Parse(b))
			require.Equal(t, want, got)
			dirty := slices.Repeat([]byte{0xff}, 200)
			require.Equal(t, append([]byte{0xff}, b...), want.Append(dirty[:1]))
		})
	}
}

func TestEveryTruncationIsReported(t *testing.T) {
	for name, s := range samples {
		b := unhex(s.bytes)
		for n := range b {
			var p Packet
			if err := p.Parse(b[:n]); !s.packet.Ack.HasExpectedPSN || n < AckLen {
				require.ErrorIs(t, err, ErrShort, "%s cut to %d", name, n)
			}
		}
	}
}

func TestReservedTypes(t *testing.T) {
	var p Packet
	b := make([]byte, 64)
	for _, first := range []byte{0, 15 << 3, 31 << 3} {
		b[0] = first
		require.ErrorIs(t, p.Parse(b), ErrType)
		for _, parse := range []func([]byte) ([]byte, error){p.Request.Parse, p.Ack.Parse, p.Nack.Parse, p.Control.Parse, p.RUDI.Parse, p.UUD.Parse, p.TSS.Parse} {
			_, err := parse(b)
			require.ErrorIs(t, err, ErrType)
		}
	}
	require.ErrorIs(t, p.Parse((&UUD{NextHeader: 7}).Append(nil)), ErrNextHeader)
}

func TestOversizedValuesSpareTheirNeighbours(t *testing.T) {
	h := SESRequest{Opcode: 0xff, JobID: math.MaxUint32, PIDonFEP: 0xffff, ResourceIndex: 0xffff, PayloadLength: 0xffff}
	b := h.Append(nil)
	require.Equal(t, unhex("3f00 0000 00ffffff 0fff 0fff"), b[:12])
	require.Equal(t, unhex("00003fff"), b[32:36])
}

// Whatever parses must encode to bytes that parse the same, with no bit set
// that was clear, and regardless of what the struct held before.
func checkRoundTrip(t require.TestingT, before, b []byte) {
	var fresh, reused, again Packet
	if fresh.Parse(b) != nil {
		return
	}
	encoded := fresh.Append(nil)
	require.Len(t, encoded, len(b))
	for i := range b {
		require.Zero(t, encoded[i]&^b[i], "byte %d", i)
	}
	require.NoError(t, again.Parse(encoded))
	require.Equal(t, fresh, again)
	_ = reused.Parse(before)
	require.NoError(t, reused.Parse(b))
	require.Equal(t, encoded, reused.Append(nil))
}

func TestRoundTrip(t *testing.T) {
	packets := rapid.Custom(func(t *rapid.T) []byte {
		b := rapid.SliceOfN(rapid.Byte(), 120, 120).Draw(t, "bytes")
		be.PutUint16(b, rapid.Uint16Range(1, 14).Draw(t, "type")<<11|rapid.Uint16Range(0, 6).Draw(t, "next")<<7|uint16(b[1]&0x7f))
		return b
	})
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			checkRoundTrip(t, packets.Draw(t, "before"), packets.Draw(t, "packet"))
		}
	})
}

func TestPSNWraps(t *testing.T) {
	last := PSN(math.MaxUint32)
	require.Equal(t, PSN(1), last.Add(2))
	require.EqualValues(t, 2, PSN(1).Sub(last))
	require.EqualValues(t, -2, last.Sub(1))
	h := Request{PSN: 1, PSNOffset: 2, ClearPSNOffset: -3}
	require.Equal(t, []PSN{last, last - 1}, []PSN{h.StartPSN(), h.ClearPSN()})
	a := Ack{CackPSN: last, AckPSNOffset: 1, SackPSNOffset: -1}
	require.Equal(t, []PSN{0, last - 1}, []PSN{a.AckPSN(), a.SackPSN()})
}

func TestTokensShareTheirFields(t *testing.T) {
	var h SESRequest
	h.SetRestartTokens(1, 2)
	h.SetRTRTokens(3, 4)
	b := h.Append(nil)
	require.Equal(t, unhex("00000001 00000002"), b[12:20])
	require.Equal(t, unhex("00000003 00000004"), b[24:32])
}

func TestCRC(t *testing.T) {
	b := AppendCRC([]byte("6789"), UpdateCRC(0, []byte("123456789")))
	require.Equal(t, unhex("e3069283"), b[4:])
	body, ok := CheckCRC(UpdateCRC(0, []byte("12345")), b)
	require.True(t, ok)
	require.Equal(t, "6789", string(body))
	for _, wrong := range [][]byte{b, b[:3]} {
		_, ok = CheckCRC(0, wrong)
		require.False(t, ok)
	}
}

func TestNames(t *testing.T) {
	require.Equal(t, "INV_DPDCID 0x0c", NackInvalidDPDCID.String()+" "+NackCode(0x0c).String())
	require.True(t, CodeDropped.Defined())
	require.False(t, (CodeDropped + 1).Defined())
}

func TestNothingAllocates(t *testing.T) {
	var p Packet
	out := make([]byte, 0, 128)
	for name, s := range samples {
		b := unhex(s.bytes)
		require.Zero(t, testing.AllocsPerRun(10, func() {
			_ = p.Parse(b)
			out = p.Append(out[:0])
		}), name)
	}
}

func BenchmarkParseRequest(b *testing.B) {
	raw := unhex(samples["RUD write"].bytes)
	var pds Request
	var ses SESRequest
	for b.Loop() {
		rest, _ := pds.Parse(raw)
		ses.Form = pds.NextHeader
		_, _ = ses.Parse(rest)
	}
}

func BenchmarkAppendRequest(b *testing.B) {
	p, out := samples["RUD write"].packet, make([]byte, 0, 128)
	for b.Loop() {
		p.SESRequest.Append(p.Request.Append(out))
	}
}
