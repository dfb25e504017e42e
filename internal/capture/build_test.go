package capture

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/wire"
)

// A route builds IP packets, without the code under test.
type route struct {
	from, to      string
	entropy, port uint16 // port 0 is directly over IP
	tos           uint8
	crc           bool
}

var plain = route{from: "10.0.0.1", to: "10.0.0.2", entropy: 50000, port: wire.Port, crc: true}

func (r route) addresses() []byte {
	return append(netip.MustParseAddr(r.from).AsSlice(), netip.MustParseAddr(r.to).AsSlice()...)
}

func (r route) transport(size int) []byte {
	b := be.AppendUint16(be.AppendUint16(nil, r.entropy), r.port)
	if r.port == 0 {
		return b
	}
	return be.AppendUint32(b, uint32(udpLen+size)<<16)
}

// ip returns an IP packet; with more than one UET packet, a super-frame.
func (r route) ip(packets ...[]byte) []byte {
	var body []byte
	for _, p := range packets {
		body = append(body, p...)
		if r.crc {
			body = wire.AppendCRC(body, wire.UpdateCRC(0, slices.Concat(r.addresses(), r.transport(len(p)+wire.CRCLen), p)))
		}
	}
	body = append(r.transport(len(body)), body...)
	protocol := byte(protocolUDP)
	if r.port == 0 {
		protocol = DefaultIPProtocol
	}
	if len(r.addresses()) == 8 {
		return slices.Concat(be.AppendUint16([]byte{0x45, r.tos}, uint16(ipv4Len+len(body))), []byte{0, 0, 0x40, 0, 64, protocol, 0, 0}, r.addresses(), body)
	}
	head := be.AppendUint16(be.AppendUint32(nil, 6<<28|uint32(r.tos)<<20), uint16(len(body)))
	return slices.Concat(head, []byte{protocol, 64}, r.addresses(), body)
}

// message returns the packets of a write, from PSN 100 on PDC 1.
func message(length, mtu int) (packets [][]byte) {
	for offset := 0; offset == 0 || offset < length; offset += mtu {
		n := min(mtu, length-offset)
		p := wire.Packet{
			Type: wire.TypeRUD, Payload: bytes.Repeat([]byte{0xa5}, n),
			Request: wire.Request{NextHeader: wire.NextRequestStandard, PSN: wire.PSN(100 + len(packets)), SPDCID: 1, DPDCID: 2, ClearPSNOffset: -1},
			SESRequest: wire.SESRequest{
				Opcode: wire.OpWrite, JobID: 7, SOM: offset == 0, EOM: offset+n == length,
				RequestLength: uint32(length), MessageOffset: uint32(offset), PayloadLength: uint16(n),
			},
		}
		packets = append(packets, p.Append(nil))
	}
	return packets
}

var (
	request = message(8, 1024)[0]
	ack     = (&wire.Ack{Type: wire.TypeAckCC, CackPSN: 100, SPDCID: 2, DPDCID: 1}).Append(nil)
)

const testSeconds = 1700000000

// pcapOf stamps every frame half a second after testSeconds.
func pcapOf(order binary.AppendByteOrder, magic uint32, link linkType, snap int, frames ...[]byte) []byte {
	b := order.AppendUint16(order.AppendUint16(order.AppendUint32(nil, magic), 2), 4)
	b = order.AppendUint32(order.AppendUint32(order.AppendUint64(b, 0), uint32(snap)), uint32(link))
	half := uint32(500000)
	if magic == pcapNanoseconds {
		half *= 1000
	}
	for _, f := range frames {
		for _, word := range []uint32{testSeconds, half, uint32(min(len(f), snap)), uint32(len(f))} {
			b = order.AppendUint32(b, word)
		}
		b = append(b, clip(f, snap)...)
	}
	return b
}

func snapped(snap int, frames ...[]byte) []byte {
	return pcapOf(le, pcapMicroseconds, linkRaw, snap, frames...)
}

func rawPcap(frames ...[]byte) []byte { return snapped(1<<18, frames...) }

// An ng builds pcapng blocks.
type ng struct{ binary.AppendByteOrder }

func (o ng) block(kind uint32, parts ...[]byte) []byte {
	var body []byte
	for _, part := range parts {
		body = append(append(body, part...), make([]byte, -len(part)&3)...)
	}
	length := uint32(len(body) + 12)
	return o.AppendUint32(append(o.AppendUint32(o.AppendUint32(nil, kind), length), body...), length)
}

func (o ng) words(words ...uint32) (b []byte) {
	for _, w := range words {
		b = o.AppendUint32(b, w)
	}
	return b
}

func (o ng) option(code uint16, value ...byte) []byte {
	return append(o.AppendUint16(o.AppendUint16(nil, code), uint16(len(value))), value...)
}

func (o ng) section() []byte {
	return o.block(blockSection, o.words(byteOrderMagic), o.AppendUint16(nil, 1), o.words(1<<32-1, 1<<32-1))
}

func (o ng) describe(link linkType, options ...[]byte) []byte {
	return o.block(blockInterface, append([][]byte{o.AppendUint16(nil, uint16(link)), o.words(0)}, options...)...)
}

func (o ng) packet(id uint32, ticks uint64, frame []byte, options ...[]byte) []byte {
	fields := o.words(id, uint32(ticks>>32), uint32(ticks), uint32(len(frame)), uint32(len(frame)))
	return o.block(blockPacket, append([][]byte{fields, frame}, options...)...)
}

func readAll(tb testing.TB, file []byte, o Options) (packets []Packet, summary Summary) {
	tb.Helper()
	summary, err := Read(bytes.NewReader(file), o, func(p *Packet) error {
		kept := *p
		kept.Bytes, kept.Payload = slices.Clone(p.Bytes), slices.Clone(p.Payload)
		packets = append(packets, kept)
		return nil
	})
	require.NoError(tb, err)
	return packets, summary
}

func bytesOf(packets []Packet) (all [][]byte) {
	for _, p := range packets {
		all = append(all, p.Bytes)
	}
	return all
}
