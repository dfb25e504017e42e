// Package capture finds and decodes the UET packets in a capture file.
//
// It reads pcap, pcapng and hex listings, plain or compressed, as a stream and
// in bounded memory. No header announces the UDP port, the CRC trailer or the
// size of the packets in an offloaded super-frame, so the reader works these out
// from the bytes.
package capture

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/uet-go/uet/tss"
	"github.com/uet-go/uet/wire"
)

// A CRCMode says whether packets end in a CRC trailer.
type CRCMode uint8

// The modes.
const (
	DetectCRC CRCMode = iota
	WithCRC
	WithoutCRC
)

// DefaultIPProtocol is the experimental protocol number that the reference
// provider uses for UET directly over IP.
const DefaultIPProtocol = 253

// Options say what the packets cannot. The zero value suits most captures.
type Options struct {
	// Ports are UDP ports that carry UET, beside 4793 and those detected.
	Ports []uint16
	// IPProtocol replaces DefaultIPProtocol.
	IPProtocol uint8
	CRC        CRCMode
	// TrimmedDSCP lists the codepoints that switches set on trimmed packets.
	TrimmedDSCP []uint8
	// Domain, if not nil, opens sealed packets.
	Domain *tss.Domain
}

// An Integrity is the verdict on a packet's CRC trailer or seal.
type Integrity uint8

// The verdicts.
const (
	Unprotected Integrity = iota // there is no trailer, or no sign of one
	Good
	Bad
	Unchecked // the packet's end or its key is missing
)

func (i Integrity) String() string { return [...]string{"none", "good", "bad", "unchecked"}[i] }

// A Direction says whether the capturing host sent or received a frame.
type Direction uint8

// The directions. Many capture formats record none.
const (
	UnknownDirection Direction = iota
	Inbound
	Outbound
)

// A Packet is one UET packet and what is known of its journey.
type Packet struct {
	Frame int // position in the file, from 1
	// Segment is the position, from 1, in a super-frame that segmentation or
	// receive offload made of several packets, and otherwise 0.
	Segment   int
	Time      time.Time // zero if the file records none
	Direction Direction

	From, To Endpoint
	Entropy  uint16 // the UDP source port or the entropy header
	Port     uint16 // the UDP destination port; 0 directly over IP
	TOS      uint8  // DSCP and ECN

	Trimmed bool // a switch cut the packet short
	Cut     bool // the capture did
	// Integrity is about the seal if Sealed is set, and otherwise the CRC.
	Integrity Integrity
	// Sealed is set if the packet has a TSS header. Type is TypeTSS unless it
	// could be opened.
	Sealed bool

	// Bytes is what was captured from the PDS header on, without the trailer.
	Bytes []byte
	wire.Packet
	// PayloadLen is the payload's length on the wire, which exceeds that of
	// Payload if Cut is set.
	PayloadLen int
	// Err says why the headers could not all be read, or what else is amiss.
	Err error
}

// ErrStrayBytes reports bytes after a header that nothing may follow.
var ErrStrayBytes = errors.New("stray bytes after the control packet")

// Marked reports whether the IP header carries ECN congestion experienced.
func (p *Packet) Marked() bool { return p.TOS&3 == 3 }

// HasSESRequest reports whether SESRequest holds a value.
func (p *Packet) HasSESRequest() bool { return p.Parsed >= 2 && p.Next().IsRequest() }

// HasSESResponse reports whether SESResponse holds a value.
func (p *Packet) HasSESResponse() bool { return p.Parsed >= 2 && p.Next().IsResponse() }

// An Endpoint is a FEP as a capture shows it.
type Endpoint struct {
	Addr netip.Addr
	// Block is the base of the FEP's block of ports where the port rule is in
	// use, and 0 between FEPs that own the UET port.
	Block uint16
}

func (e Endpoint) String() string { return string(e.AppendTo(nil)) }

// AppendTo adds the text of e to b.
func (e Endpoint) AppendTo(b []byte) []byte {
	if e.Block == 0 {
		return e.Addr.AppendTo(b)
	}
	return netip.AddrPortFrom(e.Addr, e.Block).AppendTo(b)
}

// A Flow is one direction of a PDC: the requests that one FEP numbers, and the
// ACKs and NACKs that answer them.
type Flow struct {
	Source, Destination Endpoint
	PDC                 wire.PDCID // the source's
}

func (f Flow) String() string { return fmt.Sprintf("%v > %v PDC %d", f.Source, f.Destination, f.PDC) }

// Flow returns the flow that the packet belongs to, if it is part of a PDC.
func (p *Packet) Flow() (f Flow, ok bool) {
	switch {
	case p.Parsed == 0:
	case p.Type.IsRequest():
		return Flow{p.From, p.To, p.Request.SPDCID}, true
	case p.Type == wire.TypeControl:
		return Flow{p.From, p.To, p.Control.SPDCID}, true
	case p.Type.IsAck():
		return Flow{p.To, p.From, p.Ack.DPDCID}, true
	case p.Type.IsNack() && !p.Nack.RUDI:
		return Flow{p.To, p.From, p.Nack.DPDCID}, true
	}
	return Flow{}, false
}

// A Summary says what a file held.
type Summary struct {
	Frames  int `json:"frames"`
	Packets int `json:"packets"`
	// Other counts the frames without UET, and UnknownLink those among them
	// whose link type cannot be read.
	Other       int `json:"other_frames"`
	UnknownLink int `json:"unknown_link_frames"`
	// CutSuperFrames counts the super-frames whose later packets were lost to
	// the snap length.
	CutSuperFrames int `json:"cut_super_frames"`
	// CutOff is set if the file ends in the middle of a record.
	CutOff bool `json:"cut_off"`
}

// Read passes each UET packet in a capture to visit, until the end or until
// visit returns an error. The packet is valid only during the call.
func Read(in io.Reader, o Options, visit func(*Packet) error) (Summary, error) {
	file, release, err := open(in)
	if err != nil {
		return Summary{}, err
	}
	defer release()
	d := newDecoder(o, visit)
	var r record
	for {
		err := file.next(&r)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			d.summary.CutOff = errors.Is(err, io.ErrUnexpectedEOF)
			return d.summary, nil
		}
		if err != nil && d.summary.Frames > 0 {
			err = fmt.Errorf("after frame %d: %w", d.summary.Frames, err)
		}
		if err == nil {
			err = d.decodeFrame(&r)
		}
		if err != nil {
			return d.summary, err
		}
	}
}
