package roce

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uet-go/uet/internal/core"
)

// Whatever the order of adding, sending, consuming and reporting, records come
// out as they went in, and a ring that is drained always has room again.
func TestRingLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size, start = 1024, 1<<32 - 1024 // so that the immediate data wraps
		out := outbox{ring: make(ring, size), tail: start, sent: start, consumed: start}
		in := inbox{ring: make(ring, size), arrived: start, consumed: start, reported: start}
		var waiting []header
		added := 0
		add := func(t *rapid.T) {
			for n := rapid.IntRange(1, 12).Draw(t, "records"); n > 0 && out.hasRoom(); n-- {
				added++
				h := header{kind: kindSend, id: uint32(added), size: rapid.Uint32Range(0, size/8).Draw(t, "size")}
				copy(out.add(&h), bytes.Repeat([]byte{byte(added)}, size))
				waiting = append(waiting, h)
			}
		}
		send := func(*rapid.T) {
			run, end := out.unsent()
			copy(in.ring[out.index(out.sent):], run)
			out.sent = end
			require.True(t, in.arrive(len(run)))
			require.Equal(t, end, in.arrived)
		}
		consume := func(*rapid.T) {
			if in.empty() {
				return
			}
			var h header
			payload, ok := in.peek(&h)
			require.True(t, ok)
			require.Equal(t, waiting[0], h)
			require.Equal(t, bytes.Repeat([]byte{byte(h.id)}, int(h.size)), payload)
			in.consume(&h)
			if waiting = waiting[1:]; in.wantsReport() {
				in.reported = in.consumed
				require.True(t, out.credit(uint32(in.reported)))
			}
		}
		t.Repeat(map[string]func(*rapid.T){"add": add, "send": send, "consume": consume})
		for len(waiting) > 0 {
			send(t)
			consume(t)
		}
		require.True(t, out.hasRoom())
	})
}

func TestRingRefusesWhatCannotBeTrue(t *testing.T) {
	fresh := func() *inbox { return &inbox{ring: make(ring, 1024)} }
	assert.False(t, fresh().arrive(1032), "past the end")
	assert.False(t, fresh().arrive(50), "not whole records")
	full := fresh()
	require.True(t, full.arrive(1024))
	assert.False(t, full.arrive(48), "over records not yet consumed")

	for _, size := range []uint32{8, 129, 1<<32 - 1} {
		in := fresh()
		(&header{size: size}).put(in.ring)
		require.True(t, in.arrive(headerLen))
		_, ok := in.peek(new(header))
		assert.False(t, ok, size)
	}
	assert.False(t, (&outbox{sent: 48}).credit(56), "more than was sent")
}

func TestGreetingFormat(t *testing.T) {
	g := greeting{
		Lane: memoryLane, Port: 4793, Initiator: 5, Target: core.Name{Job: 6, PID: 7, Index: 8, Absolute: true}, Address: 9, Key: 10,
	}
	b := g.marshal()
	assert.Equal(t, "UEV\x01\x00\x02\xb9\x12\x05\x00\x00\x00\x06\x00\x00\x00\x07\x00\x08\x00\x01\x09\x00\x00\x00\x00\x00\x00\x00\x0a\x00\x00\x00", string(b))
	read, ok := parseGreeting(append(b, 0, 0, 0))
	g.Magic = magic
	assert.True(t, ok)
	assert.Equal(t, g, read)

	b[3]++
	for _, other := range [][]byte{nil, make([]byte, 56), b} {
		_, ok := parseGreeting(other)
		assert.False(t, ok, other)
	}
	b[4] = byte(refusedVersion)
	_, ok = parseGreeting(b)
	assert.True(t, ok, "a later version's refusal")
}
