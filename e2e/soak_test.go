//go:build soak

package e2e

import (
	"context"
	"math"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/lab"
)

// untouched returns zeros that take no memory until they are written.
func untouched(t *testing.T, size int) []byte {
	t.Helper()
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(b)) })
	return b
}

func TestSoakGibibyte(t *testing.T) {
	message := noise(0, 1<<30)
	betweenLinks(t, func(t *testing.T, from, to uet.Config) {
		defer debug.FreeOSMemory()
		_, a, b := pair(t, lab.Config{}, from, to)
		transfer(a, b, message)
	})
}

// TestSoakLargestMessages needs 9 GiB of memory.
func TestSoakLargestMessages(t *testing.T) {
	defer debug.FreeOSMemory()
	message := noise(0, math.MaxUint32)
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		room := untouched(t, 5<<30)
		_, a, b := pair(t, lab.Config{}, uet.Config{Link: link}, uet.Config{Link: link})
		for _, size := range []int{1<<31 + 1, math.MaxUint32} {
			clear(room[:size])
			b.post(uet.Op{Kind: uet.Receive, Buffer: room})
			a.run(uet.Op{Kind: uet.Send, Buffer: message[:size]})
			requireSame(t, message[:size], room[:b.finish(1)[0].Length])
		}

		const offset, size = 1<<32 + 12345, 1 << 20
		a.run(uet.Op{Kind: uet.Write, Flags: uet.WithData, Key: b.expose(room, 0), Offset: offset, Buffer: message[:size]})
		b.finish(1)
		requireSame(t, message[:size], room[offset:][:size])

		_, err := a.Post(uet.Op{Kind: uet.Send, Peer: a.peer, Buffer: room[:1<<32+1]})
		assert.ErrorIs(t, err, uet.ErrTooLong)
	})
}

func TestSoakMillionFetchAndAdds(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) { fetchAndAdd(t, link, 125_000) })
}

func TestSoakDeadPeerAtTheDefaultTimeout(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		t.Parallel()
		_, n := echoing(t, lab.Config{}, uet.Config{Link: link})
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		assert.ErrorIs(t, n.Send(ctx, n.peer, nil), uet.ErrUnreachable)
	})
}
