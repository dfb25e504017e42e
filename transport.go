package uet

import (
	"errors"
	"fmt"
	"strings"

	"github.com/uet-go/uet/internal/config"
	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/internal/packet"
)

// Transports says what a FEP speaks, and which it prefers.
type Transports = config.Transports

// The choices of transports. Those with RoCE need the build tag verbs.
const (
	TransportUET   = config.TransportUET   // UET alone
	TransportVerbs = config.TransportVerbs // RoCE alone
	PreferUET      = config.PreferUET      // both; UET to a peer that also has both
	PreferVerbs    = config.PreferVerbs    // both; RoCE to a peer that also has both
)

// A carrier is one of the transports that a FEP speaks.
type carrier struct {
	name    string
	bit     core.Capabilities
	sibling core.Sibling // nil for the engine
	// reaches, if not nil, narrows down the peers that have the bit.
	reaches func(*core.Address) bool
}

// transports is a FEP's part in choosing a transport for each peer. With UET
// alone, operations go straight to the engine and siblings is nil.
type transports struct {
	carriers []carrier // in order of preference
	siblings []core.Sibling
	speaks   core.Capabilities
}

var uetCarrier = carrier{name: "uet", bit: core.SpeaksUET}

// openTransports opens the engine's siblings. closeSiblings undoes it.
func (f *FEP) openTransports() error {
	f.carriers = []carrier{uetCarrier}
	if t := f.config.Transports; t != TransportUET {
		sibling, err := f.openVerbs()
		if err != nil {
			return err
		}
		verbs := carrier{name: "verbs", bit: core.SpeaksVerbs, sibling: sibling}
		switch t {
		case TransportVerbs:
			f.carriers, f.link = []carrier{verbs}, deafLink{f.link}
			f.info.Link, f.info.Mode, f.info.Congestion, f.info.Warnings = verbs.name, f.info.RoCE, "the device's congestion control", nil
		case PreferVerbs:
			f.carriers = []carrier{verbs, uetCarrier}
		default:
			f.carriers = []carrier{uetCarrier, verbs}
		}
	}
	var names []string
	for _, c := range f.carriers {
		names, f.speaks = append(names, c.name), f.speaks|c.bit
		if c.sibling != nil {
			f.siblings, f.node.Transport = append(f.siblings, c.sibling), (*router)(f)
		}
	}
	f.info.Transports = strings.Join(names, ",")
	return nil
}

// A deafLink only holds the port that names a FEP which does not speak UET.
type deafLink struct{ packet.Link }

func (deafLink) Receive([]packet.Arrival) int { return 0 }
func (deafLink) Descriptors() []int           { return nil }

// carrierTo returns the first of our transports that the address has, or nil.
// An address that does not say is taken to have those that need no more than it.
func (t *transports) carrierTo(a *core.Address) *carrier {
	speaks := a.Capabilities & core.AllTransports
	if speaks == 0 {
		speaks = core.SpeaksUET | core.SpeaksVerbs
	}
	for i := range t.carriers {
		if c := &t.carriers[i]; speaks&c.bit != 0 && (c.reaches == nil || c.reaches(a)) {
			return c
		}
	}
	return nil
}

// checkReach explains why no transport of ours leads to a, if none does.
func (t *transports) checkReach(a *core.Address) error {
	switch {
	case t.carrierTo(a) != nil:
		return nil
	case a.Capabilities&core.SpeaksVerbs == 0:
		return fmt.Errorf("%v does not speak RoCE, and this end speaks nothing else; set transport to uet,verbs: %w", a.FEP, ErrUnsupported)
	case !haveVerbs:
		return fmt.Errorf("%v speaks only RoCE, and %w: %w", a.FEP, errNoVerbs, ErrUnsupported)
	default:
		return fmt.Errorf("%v speaks only RoCE, which is off at this end; set transport to verbs or uet,verbs: %w", a.FEP, ErrUnsupported)
	}
}

var errNoVerbs = errors.New("this program was built without it; build it with cgo and -tags verbs, which needs rdma-core")

// WithTransports returns the address of the same endpoint, taken to speak only
// the given transports. That overrides the FEP's preference for this one peer.
func (a Address) WithTransports(t Transports) Address {
	speaks := core.SpeaksUET | core.SpeaksVerbs
	switch t {
	case TransportUET:
		speaks = core.SpeaksUET
	case TransportVerbs:
		speaks = core.SpeaksVerbs
	}
	a.a.Capabilities = a.a.Capabilities&^core.AllTransports | speaks
	return a
}

// PeerTransport names the transport that operations posted to a peer take, such
// as "uet" or "verbs". It returns "" if there is no such peer.
func (f *FEP) PeerTransport(p Peer) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a := f.node.Peer(p); a != nil {
		return f.carrierTo(a).name
	}
	return ""
}

// A router is the core.Transport of a FEP that has siblings.
type router FEP

// Check asks the engine, so that a program behaves alike on every transport.
func (r *router) Check(request *core.Request, length int, target *core.Address) core.Status {
	return r.engine.Check(request, length, target)
}

func (r *router) Submit(op *core.Op) {
	if sibling := r.carrierTo(op.Target).sibling; sibling != nil {
		sibling.Submit(op)
	} else {
		r.engine.Submit(op)
	}
}

// progressSiblings reports whether anything came or went.
func (f *FEP) progressSiblings(now packet.Time) (active bool) {
	for _, s := range f.siblings {
		if s.Progress(now) {
			active, f.activeAt = true, now
		}
	}
	return active
}

func (t *transports) flushSiblings(now packet.Time) {
	for _, s := range t.siblings {
		s.Flush(now)
	}
}

// serveSiblings is progressSiblings for one who will sleep if nothing happens.
func (f *FEP) serveSiblings() (active bool) {
	if f.progressSiblings(f.now) {
		return true
	}
	for _, s := range f.siblings {
		s.Arm()
	}
	return f.progressSiblings(f.now)
}

// catchUp takes in what the siblings' peers already count as done.
func (f *FEP) catchUp() {
	if f.siblings != nil && !f.stopped {
		f.progressSiblings(f.clock())
		f.posted()
	}
}

func (t *transports) siblingDeadline() packet.Time {
	at := packet.Never
	for _, s := range t.siblings {
		at = min(at, s.Deadline())
	}
	return at
}

func (t *transports) siblingDescriptors() (fds []int) {
	for _, s := range t.siblings {
		fds = append(fds, s.Descriptors()...)
	}
	return fds
}

// expose registers r with the siblings, and closes it if one of them cannot.
func (t *transports) expose(r *core.Region) error {
	for _, s := range t.siblings {
		if err := s.Register(r); err != nil {
			t.withdraw(r)
			return err
		}
	}
	return nil
}

func (t *transports) withdraw(r *core.Region) {
	for _, s := range t.siblings {
		s.Deregister(r)
	}
	r.Deregister()
}

func (t *transports) sweepSiblings() {
	for _, s := range t.siblings {
		s.Sweep()
	}
}

func (f *FEP) closeSiblings() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.siblings {
		err = errors.Join(err, s.Close())
	}
	f.siblings = nil
	return err
}
