package e2e

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/config"
	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/wire"
)

var everyFault = lab.Faults{Loss: 0.03, Duplicate: 0.05, Reorder: 0.1, Corrupt: 0.02, Trim: 0.05}

// mixedSizes returns sizes from nothing to past the threshold for deferring.
func mixedSizes(count int) []int {
	random := rand.New(rand.NewPCG(1, 2))
	sizes := make([]int, count)
	for i := range sizes {
		sizes[i] = random.IntN(1 << (1 + i%18))
	}
	return sizes
}

// sends checks messages to receives of which the second half is posted late.
func sends(flags uet.Flags, count int) func(a, b *node) {
	return func(a, b *node) {
		var early, late, out []uet.Op
		rooms := make([][]byte, count)
		for i, size := range mixedSizes(count) {
			rooms[i] = make([]byte, size)
			receive := uet.Op{Kind: uet.Receive, Flags: flags & uet.Tagged, Context: uint64(i), Buffer: rooms[i]}
			send := uet.Op{Kind: uet.Send, Flags: flags, Data: uint64(i), Buffer: noise(i, size)}
			if flags&uet.Ordered == 0 { // otherwise their order alone pairs them up
				receive.Tag, send.Tag = uint64(i), uint64(i)
			}
			if out = append(out, send); i < count/2 {
				early = append(early, receive)
			} else {
				late = append(late, receive)
			}
		}
		b.post(early...)
		a.post(out...)
		done := b.finish(len(early))
		b.post(late...)
		a.finish(count)
		for _, c := range append(done, b.finish(len(late))...) {
			requireSame(a.t, out[c.Context].Buffer, rooms[c.Context][:c.Length])
			if flags&uet.WithData != 0 {
				assert.Equal(a.t, c.Context, c.Data)
			}
		}
	}
}

// pieces returns operations that cover a buffer in parts of mixed sizes.
func pieces(op uet.Op, sizes []int, buffer []byte) (ops []uet.Op) {
	for _, size := range sizes {
		op.Buffer, buffer = buffer[:size], buffer[size:]
		ops = append(ops, op)
		op.Offset += uint64(size)
	}
	return ops
}

func writesThenReads(flags uet.Flags, key wire.MemoryKey) func(a, b *node) {
	return func(a, b *node) {
		sizes, total := mixedSizes(72), 0
		for _, size := range sizes {
			total += size
		}
		data, read := noise(0, total), make([]byte, total)
		op := uet.Op{Kind: uet.Write, Flags: flags, Key: b.expose(make([]byte, total), uint64(key))}
		a.run(pieces(op, sizes, data)...)
		if flags&uet.WithData != 0 {
			b.finish(len(sizes))
		}
		op.Kind, op.Flags = uet.Read, flags&^uet.WithData
		a.run(pieces(op, sizes, read)...)
		requireSame(a.t, data, read)
	}
}

var native = binary.NativeEndian

func word(v uint64) []byte { return native.AppendUint64(nil, v) }

func atomics(flags uet.Flags, key wire.MemoryKey) func(a, b *node) {
	return func(a, b *node) {
		const rounds, elements = 100, 1500 // more than one packet's worth
		op := uet.Op{Datatype: wire.Uint64, Flags: flags, Key: b.expose(make([]byte, 8*elements), uint64(key))}
		op.Kind, op.Atomic, op.Buffer = uet.Atomic, wire.AtomicSum, bytes.Repeat(word(1), elements)
		a.run(slices.Repeat([]uet.Op{op}, rounds)...)
		sums := make([]byte, 8*elements)
		a.run(uet.Op{Kind: uet.Read, Key: op.Key, Buffer: sums})
		requireSame(a.t, bytes.Repeat(word(rounds), elements), sums)

		op.Kind, op.Buffer = uet.FetchAtomic, word(1)
		fetched := fetchAll(a, op, rounds)
		if flags&uet.Ordered == 0 {
			slices.Sort(fetched)
		}
		for i, old := range fetched {
			require.EqualValues(a.t, rounds+i, old)
		}

		op.Atomic, op.Compare, op.Buffer = wire.AtomicCompareSwap, word(2*rounds), word(0)
		assert.ElementsMatch(a.t, append(make([]uint64, rounds-1), 2*rounds), fetchAll(a, op, rounds), "one swap wins")
	}
}

// fetchAll runs a fetching atomic many times at once, and returns what each found.
func fetchAll(n *node, op uet.Op, count int) []uint64 {
	results, ops := make([]byte, 8*count), slices.Repeat([]uet.Op{op}, count)
	for i := range ops {
		ops[i].Result = results[8*i:][:8]
	}
	n.run(ops...)
	fetched := make([]uint64, count)
	for i := range fetched {
		fetched[i] = native.Uint64(ops[i].Result)
	}
	return fetched
}

func scatterGather(a, b *node) {
	message, room := noise(0, 300_000), make([]byte, 300_000)
	b.post(uet.Op{Kind: uet.Receive, Vector: [][]byte{room[:7], room[7:100_000], room[100_000:]}})
	a.run(uet.Op{Kind: uet.Send, Vector: [][]byte{message[:9001], nil, message[9001:]}})
	b.finish(1)
	requireSame(a.t, message, room)
}

// datagrams may be lost or repeated, but those that arrive are whole.
func datagrams(a, b *node) {
	ctx, room := patience(a.t), make([]byte, 500)
	for range 50 {
		b.post(uet.Op{Kind: uet.Receive, Buffer: room})
		for sent := 0; b.Poll(make([]uet.Completion, 1)) == 0; sent++ {
			require.NoError(a.t, ctx.Err())
			a.run(uet.Op{Kind: uet.Send, Flags: uet.Datagram, Buffer: append(word(uint64(sent)), noise(sent, 492)...)})
		}
		requireSame(a.t, noise(int(native.Uint64(room)), 492), room[8:])
	}
}

// exercises holds every operation, in each delivery mode that allows it.
var exercises = []struct {
	name string
	run  func(a, b *node)
}{
	{"RUD tagged send", sends(uet.Tagged|uet.WithData, 144)},
	{"RUD send completed by its match", sends(uet.Tagged|uet.MatchComplete, 72)},
	{"RUD scatter and gather", scatterGather},
	{"RUD write and read", writesThenReads(0, 0)},
	{"RUD write with data", writesThenReads(uet.WithData|uet.DeliveryComplete, 0)},
	{"RUD write and read, short headers", writesThenReads(0, wire.KeyOptimized)},
	{"RUD atomics", atomics(0, 0)},
	{"RUD atomics, short headers", atomics(0, wire.KeyOptimized)},
	{"ROD send", sends(uet.Ordered, 72)},
	{"ROD tagged send", sends(uet.Ordered|uet.Tagged|uet.WithData, 72)},
	{"ROD write and read", writesThenReads(uet.Ordered, 0)},
	{"ROD atomics", atomics(uet.Ordered, 0)},
	{"RUDI write and read", writesThenReads(uet.Idempotent, wire.KeyIdempotentSafe)},
	{"UUD send", datagrams}, // last, since its leftovers match later receives
}

func TestEveryOperationUnderEveryFault(t *testing.T) {
	for name, cfg := range map[string]uet.Config{
		"defaults": {},
		"RCCC":     {Congestion: uet.CongestionRCCC},
		"AI Full":  {Profile: uet.ProfileAIFull},
		"HPC":      {Profile: uet.ProfileHPC},
	} {
		t.Run(name, func(t *testing.T) {
			onBothLinks(t, func(t *testing.T, link uet.Link) {
				cfg.Link, cfg.Trimming = link, true
				l, a, b := pair(t, lab.Config{Paths: 4, Faults: everyFault}, cfg, cfg)
				for _, e := range exercises {
					if cfg.Profile == uet.ProfileAIFull && e.name[:4] == "RUDI" {
						continue // only HPC has it
					}
					t.Log(e.name)
					e.run(a, b)
				}
				s := stats(t, l)
				assert.NotContains(t, []uint64{s.Lost, s.Duplicated, s.Reordered, s.Corrupted, s.Trimmed}, uint64(0), "%+v", s)
				assert.NotZero(t, b.count("rx_bad_crc_drops"))
				assert.NotZero(t, b.count("rx_duplicate_packets"))
			})
		})
	}
}

func TestTenThousandMixedMessagesAcrossAPSNWrap(t *testing.T) {
	for _, ends := range [][2]uet.Link{{uet.LinkUDP, uet.LinkUDP}, {uet.LinkXDP, uet.LinkXDP}, {uet.LinkUDP, uet.LinkXDP}} {
		t.Run(ends[0].String()+" to "+ends[1].String(), func(t *testing.T) {
			faults := lab.Faults{Loss: 0.1, Duplicate: 0.05, Reorder: 0.05}
			nearWrap := func(link uet.Link) uet.Config { return config.WithFirstPSN(uet.Config{Link: link}, 1<<32-5000) }
			_, a, b := pair(t, lab.Config{Paths: 4, Faults: faults}, nearWrap(ends[0]), nearWrap(ends[1]))
			for range 5 {
				sends(uet.Tagged|uet.WithData, 2000)(a, b)
			}
			assert.Zero(t, b.Poll(make([]uet.Completion, 1)), "nothing is delivered twice")
			assert.Greater(t, a.count("tx_retransmissions"), uint64(1000))
		})
	}
}
