package shm

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/uet-go/uet/internal/counter"
	"github.com/uet-go/uet/internal/packet"
	"github.com/uet-go/uet/internal/testenv"
)

func open(t *testing.T, ip netip.Addr, port uint16) *Link {
	l, err := Open(packet.FEPFrom(netip.AddrPortFrom(ip, port)), new(counter.Set))
	require.NoError(t, err)
	return l
}

// send reports whether the link took the packet.
func send(from *Link, now packet.Time, to packet.FEP, payload []byte) bool {
	var b packet.Batch
	b.End(&packet.Route{To: to, Entropy: 5}, append(b.Begin(), 'h'), payload)
	from.Send(now, &b)
	return len(b.Runs) == 0
}

func readable(t *testing.T, l *Link) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(l.Descriptor()), Events: unix.POLLIN}}, 0)
	require.NoError(t, err)
	return n > 0
}

func TestPacketsComeOutAsTheyWentIn(t *testing.T) {
	ip, random := testenv.Loopback(), rand.New(rand.NewPCG(1, 0))
	a, b := open(t, ip, 1), open(t, ip, 2)
	defer a.Close()
	defer b.Close()
	var queue [][]byte
	take := func(in *packet.In) {
		require.True(t, in.From == a.local && in.Entropy == 5 && bytes.Equal(queue[0], in.Bytes[1:]))
		queue = queue[1:]
	}
	refused := 0
	for round := range 200 {
		for range random.IntN(200) {
			payload := bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(1+packet.MaxPayload>>(round%8)))
			if send(a, 0, b.local, payload) {
				queue = append(queue, payload)
			} else {
				refused++
			}
		}
		for left := random.IntN(20); !b.Arm() && (left > 0 || round == 199); left-- {
			b.Receive(0, take)
		}
	}
	require.Empty(t, queue)
	require.NotZero(t, refused, "a full ring leaves packets to the network")
}

func TestSleeperIsWoken(t *testing.T) {
	ip := testenv.Loopback()
	a, b := open(t, ip, 1), open(t, ip, 2)
	defer a.Close()
	defer b.Close()
	for range 2 { // first by the new ring, then by its bell
		require.True(t, b.Arm())
		require.False(t, readable(t, b))
		require.True(t, send(a, 0, b.local, nil))
		require.True(t, readable(t, b))
		require.False(t, b.Arm())
		require.NotZero(t, b.Receive(0, func(*packet.In) {}))
	}
}

func ringsMapped(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return strings.Count(string(maps), "memfd:uet")
}

func TestPeersComeAndGo(t *testing.T) {
	ip, second := testenv.Loopback(), packet.Time(time.Second)
	a, there := open(t, ip, 1), packet.FEPFrom(netip.AddrPortFrom(ip, 2))
	require.False(t, send(a, 0, there, nil), "nobody is there")
	require.False(t, send(a, 0, packet.FEP{Port: 1}, nil), "another host")

	b := open(t, ip, 2)
	require.True(t, send(a, second, there, nil))
	require.True(t, send(b, second, a.local, []byte("last words")))
	require.NoError(t, b.Close())
	require.False(t, a.Arm())
	require.NotZero(t, a.Receive(second, func(*packet.In) {}), "what a peer left is still read")
	require.Zero(t, ringsMapped(t))

	b = open(t, ip, 2)
	require.True(t, send(a, 2*second, there, nil))
	require.False(t, b.Arm(), "its next life is joined")
	require.NoError(t, a.Close())
	require.NoError(t, b.Close())
	require.Zero(t, ringsMapped(t))
}

func TestJunkInARingIsHarmless(t *testing.T) {
	ip, random := testenv.Loopback(), rand.NewChaCha8([32]byte{})
	a, b := open(t, ip, 1), open(t, ip, 2)
	defer a.Close()
	defer b.Close()
	send(a, 0, b.local, nil)
	b.Arm()
	for i := range 200 {
		_, _ = random.Read(a.last.memory)
		a.last.word(offsetOf(b.incoming[0].position)).And(1<<(40+i%24) - 1)
		require.LessOrEqual(t, b.Receive(0, func(*packet.In) {}), Window+ringSize)
	}
}

func TestReceiveAdmitsToTakingASleepersBell(t *testing.T) {
	ip := testenv.Loopback()
	a, b := open(t, ip, 1), open(t, ip, 2)
	defer a.Close()
	defer b.Close()
	require.True(t, b.Arm() && b.Armed())
	send(a, 0, b.local, nil)
	require.Zero(t, b.Receive(0, nil), "it finds the ring only after reading those that it knew")
	require.False(t, readable(t, b))
	require.False(t, b.Armed())
}
