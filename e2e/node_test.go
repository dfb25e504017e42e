package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

var links = []uet.Link{uet.LinkUDP, uet.LinkXDP}

func onBothLinks(t *testing.T, test func(*testing.T, uet.Link)) {
	t.Helper()
	for _, link := range links {
		t.Run(link.String(), func(t *testing.T) { test(t, link) })
	}
}

// betweenLinks runs a test from each link to each link.
func betweenLinks(t *testing.T, test func(t *testing.T, from, to uet.Config)) {
	t.Helper()
	for _, from := range links {
		for _, to := range links {
			t.Run(fmt.Sprint(from, " to ", to), func(t *testing.T) { test(t, uet.Config{Link: from}, uet.Config{Link: to}) })
		}
	}
}

// A node is an endpoint in a lab host, on a FEP of its own.
type node struct {
	*uet.Endpoint
	t    *testing.T
	ctx  context.Context // ends a test that hangs
	peer uet.Peer        // the node that it was last connected to
}

func open(t *testing.T, h *lab.Host, cfg uet.Config) *node {
	t.Helper()
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	var fep *uet.FEP
	require.NoError(t, h.Do(func() (err error) {
		fep, err = uet.Open(cfg)
		return err
	}))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%v counted %v", fep.Info().Local, nonzero(fep.Counters()))
		}
		require.NoError(t, fep.Close())
	})
	ep, err := fep.NewEndpoint(uet.EndpointConfig{})
	require.NoError(t, err)
	return &node{Endpoint: ep, t: t, ctx: patience(t)}
}

// hung is how long one step may take, even on an overloaded machine.
const hung = 2 * time.Minute

func patience(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	t.Cleanup(cancel)
	return ctx
}

func nonzero(counters map[string]uint64) map[string]uint64 {
	for name, n := range counters {
		if n == 0 {
			delete(counters, name)
		}
	}
	return counters
}

func (n *node) count(name string) uint64 {
	n.t.Helper()
	value, ok := n.FEP().Counters()[name]
	require.True(n.t, ok, "no counter is named %s", name)
	return value
}

func (n *node) payloadSize() int { return n.FEP().Info().PayloadSize }

func (n *node) add(a uet.Address) uet.Peer {
	n.t.Helper()
	var err error
	n.peer, err = n.FEP().AddPeer(a)
	require.NoError(n.t, err)
	return n.peer
}

// addHost adds the first endpoint of whichever process owns a host's UET port.
func (n *node) addHost(h *lab.Host) uet.Peer {
	return n.add(uet.AddressOf(netip.AddrPortFrom(h.Addr, 0)))
}

func connect(a, b *node) {
	a.add(b.Address())
	b.add(a.Address())
}

// pair builds a lab with a connected node on each of its first two hosts.
func pair(t *testing.T, fabric lab.Config, first, second uet.Config) (l *lab.Lab, a, b *node) {
	t.Helper()
	l = labtest.New(t, fabric)
	a, b = open(t, l.Hosts[0], first), open(t, l.Hosts[1], second)
	connect(a, b)
	return l, a, b
}

func stats(t *testing.T, l *lab.Lab) lab.Stats {
	t.Helper()
	s, err := l.Stats()
	require.NoError(t, err)
	return s
}

func (n *node) expose(b []byte, keyFlags uint64) (key uint64) {
	n.t.Helper()
	r, err := n.Register(b, uet.RegionConfig{Access: uet.RemoteReadable | uet.RemoteWritable, Key: keyFlags, RandomKey: true})
	require.NoError(n.t, err)
	return r.Key()
}

// post starts operations, with the node's peer unless they name another.
func (n *node) post(ops ...uet.Op) {
	n.t.Helper()
	for i := range ops {
		if ops[i].Peer == uet.AnyPeer {
			ops[i].Peer = n.peer
		}
	}
	_, err := n.Post(ops...)
	require.NoError(n.t, err)
}

// await returns the next count completions, whatever their status.
func (n *node) await(count int) []uet.Completion {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), hung)
	defer cancel()
	done := make([]uet.Completion, count)
	for got := 0; got < count; got += n.Poll(done[got:]) {
		require.NoError(n.t, n.Wait(ctx), "after %d of %d completions", got, count)
	}
	return done
}

// finish returns the next count completions, which must all be successes.
func (n *node) finish(count int) []uet.Completion {
	n.t.Helper()
	done := n.await(count)
	for _, c := range done {
		require.NoError(n.t, c.Err(), "%+v", c)
	}
	return done
}

// run posts operations, as many at a time as the queue takes, and returns their
// completions, which must all be successes.
func (n *node) run(ops ...uet.Op) (done []uet.Completion) {
	n.t.Helper()
	for i := range ops {
		ops[i].Peer = n.peer
	}
	for posted := 0; len(done) < len(ops); done = append(done, n.finish(1)...) {
		accepted, err := n.Post(ops[posted:]...)
		if posted += accepted; err != nil {
			require.ErrorIs(n.t, err, uet.ErrQueueFull)
		}
	}
	return done
}

// transfer sends one message and checks what arrives.
func transfer(from, to *node, message []byte) {
	from.t.Helper()
	room := make([]byte, len(message))
	to.post(uet.Op{Kind: uet.Receive, Buffer: room})
	from.run(uet.Op{Kind: uet.Send, Buffer: message})
	require.Equal(from.t, len(message), to.finish(1)[0].Length)
	requireSame(from.t, message, room)
}

// noise returns bytes that depend on the seed and never repeat.
func noise(seed, size int) []byte {
	b := make([]byte, size+7)
	source := rand.NewPCG(uint64(seed), uint64(size))
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(b[i:], source.Uint64())
	}
	return b[:size]
}

// requireSame does not print the bytes, which can be gigabytes.
func requireSame(t *testing.T, want, got []byte) {
	t.Helper()
	require.Equal(t, len(want), len(got)) //nolint:testifylint // Len would print them
	if bytes.Equal(want, got) {
		return
	}
	first := 0
	for want[first] == got[first] {
		first++
	}
	t.Fatalf("%d bytes differ first at offset %d", len(want), first)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ctx := patience(t); !done(); time.Sleep(time.Millisecond) {
		require.NoError(t, ctx.Err(), "waiting until %s", what)
	}
}
