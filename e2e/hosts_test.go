package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
)

func TestRoutableInterfaceIsChosen(t *testing.T) {
	l := labtest.New(t, lab.Config{Paths: 1})
	for _, line := range []string{
		"link add docker0 up type bridge",
		"address add 10.70.0.1/24 dev docker0",
		"link add cni0 up type veth peer name container",
		"link set container master docker0 up",
		"address add 10.71.0.1/24 dev cni0",
	} {
		require.NoError(t, l.Hosts[0].Run("ip", strings.Fields(line)...))
	}
	a, b := open(t, l.Hosts[0], uet.Config{}), open(t, l.Hosts[1], uet.Config{})
	info := a.FEP().Info()
	assert.Equal(t, "eth0", info.Interface)
	assert.Equal(t, "udp", info.Link, "AF_XDP would copy on veth")
	connect(a, b)
	transfer(a, b, noise(0, 100_000))
}

func TestRepliesLeaveFromTheAddressReached(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		l := labtest.New(t, lab.Config{Paths: 1})
		second := l.Hosts[1].Addr.Next()
		require.NoError(t, l.Hosts[1].Run("ip", "address", "add", second.String()+"/24", "dev", "eth0"))
		a, b := open(t, l.Hosts[0], uet.Config{Link: link}), open(t, l.Hosts[1], uet.Config{Link: link, Bind: second})
		connect(a, b)
		moveEveryWay(a, b, noise(0, 100_000)) // the CRC covers both addresses
	})
}

func TestEveryReceiveQueueIsServed(t *testing.T) {
	betweenLinks(t, func(t *testing.T, from, to uet.Config) {
		_, a, b := pair(t, lab.Config{Queues: 4, Paths: 1}, from, to)
		moveEveryWay(a, b, noise(0, 8<<20))
		// Spraying reaches every queue, and a deaf one would lose a quarter.
		assert.Less(t, a.count("tx_retransmissions"), b.count("rx_duplicate_packets")+a.count("tx_request_packets")/10)
	})
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		_, a, b := pair(t, lab.Config{}, uet.Config{Link: link}, uet.Config{Link: link})
		out, in, done := make([]byte, 1<<20), make([]byte, 1<<20), make([]uet.Completion, 1)
		key := b.expose(in, 0)
		for _, size := range []int{8, 1 << 20} {
			receive := []uet.Op{{Kind: uet.Receive, Flags: uet.Tagged, Buffer: in}}
			ops := []uet.Op{
				{Kind: uet.Send, Flags: uet.Tagged, Peer: a.peer, Buffer: out[:size]},
				{Kind: uet.Write, Peer: a.peer, Key: key, Buffer: out[:size]},
			}
			exchange := func() {
				_, errB := b.Post(receive...)
				_, errA := a.Post(ops...)
				for left := 3; left > 0 && a.ctx.Err() == nil; {
					left -= a.Poll(done) + b.Poll(done)
				}
				if errA != nil || errB != nil || done[0].Status != uet.OK || a.ctx.Err() != nil {
					t.Fatal(errA, errB, done[0].Status, a.ctx.Err())
				}
			}
			for range 50 {
				exchange()
			}
			assert.Zero(t, testing.AllocsPerRun(100, exchange), "%d bytes", size)
		}
	})
}
