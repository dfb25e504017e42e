// Package link opens the link that a FEP asks for, or the best one to be had.
package link

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/packet"
	"github.com/uet-go/uet/internal/ports"
	"github.com/uet-go/uet/internal/route"
	"github.com/uet-go/uet/internal/udp"
)

// A Kind names a link.
type Kind string

// The kinds of link. The empty Kind is Auto.
const (
	Auto Kind = "auto"
	XDP  Kind = "xdp"
	UDP  Kind = "udp"
)

// Options say which link to open, and where. The zero value is usable.
type Options struct {
	Kind Kind

	// Bind, Interface and Toward choose the local address: see route.Request.
	Bind      netip.Addr
	Interface string
	Toward    netip.Addr

	// Port is the UET port, HomePort the first port of the owner's block, and
	// Blocks the number of private blocks that follow it.
	Port     uint16
	HomePort uint16
	Blocks   int
	// Claim is the port that the FEP must be known by: the UET port, or the
	// base of a private block. With 0 it takes the UET port if that is free,
	// and otherwise any block.
	Claim uint16

	// IPProtocol, if not 0, carries UET directly over IP under that number.
	IPProtocol uint8

	// Counters is where the link counts, during calls of its methods only.
	Counters *counter.Set
}

// Open opens a link, and says in a phrase why it is of the kind it is. A kind
// that was asked for and cannot be had is an error, never a fallback.
func Open(o Options) (l packet.Link, reason string, err error) {
	local, err := route.Choose(route.Request{Bind: o.Bind, Interface: o.Interface, Toward: o.Toward})
	if err != nil {
		return nil, "", err
	}
	if o.Counters == nil {
		o.Counters = new(counter.Set)
	}
	switch o.Kind {
	case UDP:
		reason = "it was asked for"
	case Auto, "":
		reason = "AF_XDP is not in this build"
	case XDP:
		return nil, "", errors.New("AF_XDP is not in this build")
	default:
		return nil, "", fmt.Errorf("unknown link %q: choose auto, xdp or udp", o.Kind)
	}
	sockets, err := udp.Open(udp.Options{
		Local: local, Plan: ports.Plan{Owner: o.Port, Home: o.HomePort, Blocks: o.Blocks},
		Claim: o.Claim, IPProtocol: o.IPProtocol, Counters: o.Counters,
	})
	if err != nil {
		return nil, "", err
	}
	return sockets, reason, nil
}
