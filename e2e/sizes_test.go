package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

// moveEveryWay sends, writes and reads a message.
func moveEveryWay(a, b *node, message []byte) {
	a.t.Helper()
	transfer(a, b, message)
	region, read := make([]byte, len(message)), make([]byte, len(message))
	key := b.expose(region, 0)
	a.run(uet.Op{Kind: uet.Write, Flags: uet.WithData, Key: key, Buffer: message})
	b.finish(1)
	requireSame(a.t, message, region)
	a.run(uet.Op{Kind: uet.Read, Key: key, Buffer: read})
	requireSame(a.t, message, read)
}

func moveBoundarySizes(a, b *node) {
	a.t.Helper()
	payload := min(a.payloadSize(), b.payloadSize())
	sizes := []int{0, 1}
	for _, packets := range []int{1, 2, 128, 129} {
		sizes = append(sizes, packets*payload-1, packets*payload, packets*payload+1)
	}
	for _, size := range sizes {
		moveEveryWay(a, b, noise(0, size))
	}
}

func TestBoundarySizes(t *testing.T) {
	for name, fabric := range map[string]lab.Config{
		"jumbo frames":        {},
		"MTU 1500":            {MTU: 1500},
		"no offloads":         {NoOffloads: true},
		"ends of unequal MTU": {Paths: 2, HostMTU: map[int]int{1: 1500}},
	} {
		t.Run(name, func(t *testing.T) {
			betweenLinks(t, func(t *testing.T, from, to uet.Config) {
				_, a, b := pair(t, fabric, from, to)
				moveBoundarySizes(a, b)
			})
		})
	}
}

func TestIPv6(t *testing.T) {
	betweenLinks(t, func(t *testing.T, from, to uet.Config) {
		l := labtest.New(t, lab.Config{Paths: 4, Faults: lab.Faults{Loss: 0.01}})
		from.Bind, to.Bind = l.Hosts[0].Addr6, l.Hosts[1].Addr6
		a, b := open(t, l.Hosts[0], from), open(t, l.Hosts[1], to)
		connect(a, b)
		moveBoundarySizes(a, b)
	})
}

func TestDirectlyOverIP(t *testing.T) {
	betweenLinks(t, func(t *testing.T, from, to uet.Config) {
		from.IPProtocol, to.IPProtocol = 253, 253
		noUDP := lab.Faults{BlockedPorts: []lab.PortRange{{First: 0, Last: 65535}}}
		_, a, b := pair(t, lab.Config{Paths: 1, Faults: noUDP}, from, to)
		moveBoundarySizes(a, b)
	})
}

func TestEmptyOperationsWithNilBuffers(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		_, a, b := pair(t, lab.Config{}, uet.Config{Link: link}, uet.Config{Link: link})
		key := b.expose(nil, 0)
		b.post(uet.Op{Kind: uet.Receive})
		a.run(uet.Op{Kind: uet.Send}, uet.Op{Kind: uet.Read, Key: key}, uet.Op{Kind: uet.Write, Flags: uet.WithData, Data: 7, Key: key})
		done := b.finish(2)
		assert.ElementsMatch(t, []uet.Kind{uet.Receive, uet.RemoteWrite}, []uet.Kind{done[0].Kind, done[1].Kind})
		assert.Zero(t, a.Poll(done)+b.Poll(done), "one completion each")
	})
}

func TestLargeMessageThroughASmallQueue(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		cfg := uet.Config{Link: link, PayloadSize: 1024}
		_, a, b := pair(t, lab.Config{}, cfg, cfg)
		var err error
		a.Endpoint, err = a.FEP().NewEndpoint(uet.EndpointConfig{TransmitDepth: 16})
		require.NoError(t, err)
		message, region := noise(0, 64<<20), make([]byte, 64<<20)
		exposed, err := b.Register(region, uet.RegionConfig{Access: uet.RemoteWritable})
		require.NoError(t, err)
		key := exposed.Key()
		ops := []uet.Op{{Kind: uet.Write, Peer: a.peer, Key: key, Buffer: message}}
		for range 31 {
			ops = append(ops, uet.Op{Kind: uet.Write, Peer: a.peer, Key: key, Buffer: message[:1]})
		}
		accepted, err := a.Post(ops...)
		require.ErrorIs(t, err, uet.ErrQueueFull)
		require.Equal(t, 16, accepted)
		a.finish(16)
		a.run(ops[16:]...)
		require.EqualValues(t, len(ops), exposed.Count())
		requireSame(t, message, region)
	})
}

func TestReceivesPostedLate(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		// The limit holds a fraction of the messages, so the rest are pushed back.
		_, a, b := pair(t, lab.Config{}, uet.Config{Link: link}, uet.Config{Link: link, UnexpectedLimit: 1 << 20})
		const count = 1000
		message := func(i int) []byte { return noise(i, i*100) }
		for i := range count {
			a.post(uet.Op{Kind: uet.Send, Flags: uet.Ordered, Buffer: message(i)})
		}
		time.Sleep(2 * time.Second)
		rooms := make([][]byte, count)
		for i := range rooms {
			rooms[i] = make([]byte, len(message(i)))
			b.post(uet.Op{Kind: uet.Receive, Buffer: rooms[i]})
		}
		a.finish(count)
		b.finish(count)
		for i, room := range rooms {
			requireSame(t, message(i), room)
		}
		assert.Zero(t, b.count("rx_out_of_window_drops"))
	})
}
