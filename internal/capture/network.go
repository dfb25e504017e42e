package capture

import (
	"net/netip"

	"github.com/uet-go/uet/wire"
)

// A linkType is a LINKTYPE_ value of libpcap.
type linkType uint16

const (
	linkNull     linkType = 0
	linkEthernet linkType = 1
	linkRawBSD   linkType = 12
	linkRaw      linkType = 101
	linkLoop     linkType = 108
	linkCooked   linkType = 113
	linkIPv4     linkType = 228
	linkIPv6     linkType = 229
	linkCooked2  linkType = 276
	// linkListing is ours: bytes from the PDS header on.
	linkListing linkType = 0xffff
)

func (l linkType) known() bool {
	switch l {
	case linkNull, linkEthernet, linkRawBSD, linkRaw, linkLoop, linkCooked, linkIPv4, linkIPv6, linkCooked2:
		return true
	}
	return false
}

const (
	etherIPv4    = 0x0800
	etherIPv6    = 0x86dd
	etherVLAN    = 0x8100
	etherQinQ    = 0x88a8
	etherOldQinQ = 0x9100

	ethernetLen    = 14
	vlanLen        = 4
	cookedLen      = 16
	cooked2Len     = 20
	loopbackLen    = 4
	cookedOutgoing = 4

	ipv4Len = 20
	ipv6Len = 40
	udpLen  = 8

	protocolHopByHop    = 0
	protocolUDP         = 17
	protocolRouting     = 43
	protocolFragment    = 44
	protocolDestination = 60
)

// ipPacket returns the record's bytes from the IP header on, or nil. It sets
// the record's direction if the link header gives it.
func (r *record) ipPacket() []byte {
	b := r.data
	switch {
	case r.link == linkEthernet && len(b) >= ethernetLen:
		return untag(be.Uint16(b[12:]), b[ethernetLen:])
	case r.link == linkCooked && len(b) >= cookedLen:
		r.direction = cookedDirection(b[1])
		return untag(be.Uint16(b[14:]), b[cookedLen:])
	case r.link == linkCooked2 && len(b) >= cooked2Len:
		r.direction = cookedDirection(b[10])
		return untag(be.Uint16(b), b[cooked2Len:])
	case r.link == linkNull, r.link == linkLoop:
		return after(b, loopbackLen)
	case r.link == linkRaw, r.link == linkRawBSD, r.link == linkIPv4, r.link == linkIPv6:
		return b
	}
	return nil
}

func cookedDirection(packetType uint8) Direction {
	if packetType == cookedOutgoing {
		return Outbound
	}
	return Inbound
}

func untag(etherType uint16, b []byte) []byte {
	for (etherType == etherVLAN || etherType == etherQinQ || etherType == etherOldQinQ) && len(b) >= vlanLen {
		etherType, b = be.Uint16(b[2:]), b[vlanLen:]
	}
	if etherType != etherIPv4 && etherType != etherIPv6 {
		return nil
	}
	return b
}

// A span is a run of bytes on the wire, of which a capture may hold only the
// first.
type span struct {
	bytes  []byte
	length int
}

func (s span) whole() bool      { return len(s.bytes) == s.length }
func (s span) first(n int) span { return span{clip(s.bytes, n), max(min(s.length, n), 0)} }
func (s span) after(n int) span { return span{after(s.bytes, n), max(s.length-n, 0)} }

// A datagram is an IP packet that may hold UET.
type datagram struct {
	from, to      netip.Addr
	addresses     []byte // both, as in the IP header; nil in a listing
	tos, protocol uint8
	fragment      bool // the first of several
	entropy, port uint16
	reserved      uint16 // of the entropy header
	shortened     bool   // the UDP length exceeds what the IP packet holds
	span
}

// The made-up addresses of the two ends of a listing.
var listingLocal, listingRemote = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

func (d *datagram) fromListing(r *record) {
	*d = datagram{from: listingLocal, to: listingRemote, span: span{r.data, r.length}}
	if r.direction == Inbound {
		d.from, d.to = d.to, d.from
	}
}

// fromIP leaves d.span at the IP payload. The IP length ends it, since Ethernet
// may add padding and a frame check sequence.
func (d *datagram) fromIP(r *record) bool {
	b := r.ipPacket()
	// An offloaded frame may give 0 for its IP length.
	onWire := max(r.length, len(r.data)) - (len(r.data) - len(b))
	switch {
	case len(b) >= ipv4Len && b[0]>>4 == 4:
		headerLen, length, fragment := int(b[0]&0xf)*4, int(be.Uint16(b[2:])), be.Uint16(b[6:])
		if length == 0 {
			length = onWire
		}
		*d = datagram{
			from: netip.AddrFrom4([4]byte(b[12:])), to: netip.AddrFrom4([4]byte(b[16:])), addresses: b[12:ipv4Len],
			tos: b[1], protocol: b[9], fragment: fragment&0x2000 != 0, span: span{clip(b, length), length}.after(headerLen),
		}
		return headerLen >= ipv4Len && fragment&0x1fff == 0
	case len(b) >= ipv6Len && b[0]>>4 == 6:
		length := ipv6Len + int(be.Uint16(b[4:]))
		if length == ipv6Len {
			length = onWire
		}
		*d = datagram{
			from: netip.AddrFrom16([16]byte(b[8:])), to: netip.AddrFrom16([16]byte(b[24:])), addresses: b[8:ipv6Len],
			tos: uint8(be.Uint16(b) >> 4), protocol: b[6], span: span{clip(b, length), length}.after(ipv6Len),
		}
		return d.skipExtensionHeaders()
	}
	return false
}

func (d *datagram) skipExtensionHeaders() bool {
	const unit = 8
	for len(d.bytes) >= unit {
		b := d.bytes
		switch d.protocol {
		case protocolHopByHop, protocolRouting, protocolDestination:
			d.span = d.after(unit + unit*int(b[1]))
		case protocolFragment:
			if be.Uint16(b[2:])>>3 != 0 {
				return false
			}
			d.span, d.fragment = d.after(unit), b[3]&1 != 0
		default:
			return true
		}
		d.protocol = b[0]
	}
	return true
}

// enterTransport moves d.span past the UDP or entropy header.
func (d *datagram) enterTransport(rawProtocol uint8) bool {
	switch b := d.bytes; {
	case d.protocol == protocolUDP && len(b) >= udpLen:
		d.entropy, d.port = be.Uint16(b), be.Uint16(b[2:])
		switch length := int(be.Uint16(b[4:])); {
		case length > d.length && d.fragment:
			d.length = length
		case length > d.length:
			d.shortened = true
		case length >= udpLen:
			d.span = d.first(length)
		}
		d.span = d.after(udpLen)
		return true
	case d.protocol == rawProtocol && len(b) >= wire.EntropyLen:
		d.entropy, d.reserved, d.span = be.Uint16(b), be.Uint16(b[2:]), d.after(wire.EntropyLen)
		return true
	}
	return false
}

// appendEnvelope adds what the CRC and the seal cover ahead of a packet of the
// given size.
func (d *datagram) appendEnvelope(b []byte, size int) []byte {
	b = be.AppendUint16(append(b, d.addresses...), d.entropy)
	if d.protocol != protocolUDP {
		return be.AppendUint16(b, d.reserved)
	}
	return be.AppendUint32(be.AppendUint16(b, d.port), uint32(udpLen+size)<<16)
}
