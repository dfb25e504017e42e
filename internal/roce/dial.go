//go:build verbs

package roce

import (
	"errors"
	"fmt"
	"time"

	"github.com/uet-go/uet/internal/core"
	"github.com/uet-go/uet/internal/packet"
	"github.com/uet-go/uet/internal/rdma"
)

// A peer that is not listening may not have started yet, so it is tried again,
// ever less often, until the peer timeout.
const (
	firstRedial = 10 * time.Millisecond
	lastRedial  = time.Second
)

type dialer struct {
	giveUpAt packet.Time // 0 before the first attempt
	pause    time.Duration
	dialing  bool
	cause    error // of the last failure
}

func (i *initiator) dial() {
	t := i.t
	if i.giveUpAt == 0 {
		i.giveUpAt = t.now.Add(t.opts.PeerTimeout)
	}
	i.setDialing(true)
	i.expireAt(i.giveUpAt)
	id, err := t.manager.Bind(0)
	if err == nil {
		i.id, t.byID[id] = id, &i.conn
		err = t.manager.Resolve(id, i.to.FEP.AddrPort())
	}
	if err != nil {
		i.redial(err)
	}
}

func (i *initiator) setDialing(dialing bool) {
	if dialing && !i.dialing {
		i.t.dialing++
	} else if i.dialing && !dialing {
		i.t.dialing--
	}
	i.dialing = dialing
}

func (i *initiator) redial(cause error) {
	t := i.t
	i.sever()
	i.setDialing(false)
	switch {
	case errors.Is(cause, rdma.ErrMemlock):
		i.fail(core.Memlock)
	case t.now >= i.giveUpAt:
		i.fail(core.Unreachable)
	default:
		i.pause = min(max(2*i.pause, firstRedial), lastRedial)
		i.expireAt(min(t.now.Add(i.pause), i.giveUpAt))
		i.cause = cause
		return
	}
	t.opts.Warn(fmt.Sprintf("no RoCE connection to %v: %v", i.to.FEP, cause))
}

var (
	errSilent   = errors.New("nothing answers there")
	errRejected = errors.New("nothing there listens for RoCE; check its transport setting")
)

func (i *initiator) notify(e rdma.Event) {
	var err error
	switch theirs, ours := parseGreeting(e.Greeting); {
	case i.open:
		if e.Kind == rdma.Disconnected {
			i.fail(core.PeerReset)
		}
	case e.Kind == rdma.AddressResolved:
		err = i.id.ResolveRoute()
	case e.Kind == rdma.RouteResolved:
		err = i.connect()
	case e.Kind == rdma.Established && ours:
		i.setDialing(false)
		i.opened(theirs)
	case e.Kind == rdma.Established, e.Kind == rdma.Rejected && ours && theirs.Refusal == refusedVersion:
		i.fail(core.Unsupported)
	case e.Kind == rdma.Rejected && ours && theirs.Refusal == refusedMemlock:
		err = fmt.Errorf("the peer must %w", rdma.ErrMemlock)
	case e.Kind == rdma.Rejected && ours:
		err = errors.New("the peer has no room for another connection; see its log")
	case e.Kind == rdma.Rejected:
		err = errRejected
	default:
		err = errors.New(e.Kind.String())
	}
	if err != nil {
		i.redial(err)
	}
}

func (i *initiator) connect() error {
	sizes, from := ringSizes[i.route.lane], i.route.from
	g, err := i.equip(sizes[1], sizes[0])
	if err != nil {
		return err
	}
	g.Lane, g.Port, g.Initiator = i.route.lane, i.t.opts.Port, from.Initiator
	g.Target = core.Name{Job: from.Job, PID: i.to.PID, Index: i.to.Index, Absolute: i.to.Absolute}
	return i.id.Connect(g.marshal())
}

func (i *initiator) expire() {
	switch t := i.t; {
	case i.failure != core.OK:
	case i.idle() && (!i.open || t.now.Sub(i.usedAt) >= t.opts.IdleTimeout):
		i.fail(core.Closed)
	case i.open:
		i.watch()
	case t.now < i.giveUpAt:
		i.dial()
	case i.cause != nil:
		i.redial(i.cause)
	default:
		i.redial(errSilent)
	}
}

// admit answers a request to connect.
func (t *Transport) admit(e rdma.Event) {
	theirs, ok := parseGreeting(e.Greeting)
	switch {
	case !ok || theirs.Magic != magic:
		refuseRequest(e.ID, refusedVersion)
		return
	case len(t.targets) >= maxTargets:
		refuseRequest(e.ID, refusedForNow)
		return
	}
	g := &target{source: core.Source{FEP: packet.FEP{IP: e.ID.RemoteAddr().As16(), Port: theirs.Port}, Initiator: theirs.Initiator}}
	g.init(t, g)
	g.id = e.ID
	sizes := ringSizes[theirs.Lane]
	ours, err := g.equip(sizes[0], sizes[1])
	if err == nil {
		err = g.id.Accept(ours.marshal())
	}
	if err != nil {
		why := refusedForNow
		if errors.Is(err, rdma.ErrMemlock) {
			why = refusedMemlock
		}
		t.opts.Warn(fmt.Sprintf("refused a RoCE connection from %v: %v", g.source.FEP, err))
		g.id.Reject(greeting{Refusal: why}.marshal())
		g.end()
		return
	}
	t.targets[g], t.byID[g.id] = struct{}{}, &g.conn
	g.opened(theirs)
}

func refuseRequest(id rdma.ID, why refusal) {
	id.Reject(greeting{Refusal: why}.marshal())
	id.Destroy()
}

func (g *target) notify(e rdma.Event) {
	if e.Kind != rdma.Established {
		g.fail(core.PeerReset)
	}
}

func (g *target) expire() { g.watch() }
