package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet"
	"github.com/uet-go/uet/internal/lab"
	"github.com/uet-go/uet/internal/lab/labtest"
	"github.com/uet-go/uet/wire"
)

// busyPaths counts the paths that carried a fiftieth or more of the bytes.
func busyPaths(paths []lab.Traffic) (busy int) {
	var total uint64
	for _, p := range paths {
		total += p.Bytes
	}
	for _, p := range paths {
		if p.Bytes > total/50 {
			busy++
		}
	}
	return busy
}

func TestSpraying(t *testing.T) {
	for name, c := range map[string]struct {
		spraying uet.Spraying
		flags    uet.Flags
		paths    int
	}{
		"unordered":   {uet.SprayPerPacket, 0, 4},
		"ordered":     {uet.SprayPerPacket, uet.Ordered, 4},
		"single path": {uet.SprayPerFlow, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			onBothLinks(t, func(t *testing.T, link uet.Link) {
				cfg := uet.Config{Link: link, Spraying: c.spraying}
				l, a, b := pair(t, lab.Config{Paths: 4, PathRate: lab.Gbit}, cfg, cfg)
				const count = 16
				b.post(slices.Repeat([]uet.Op{{Kind: uet.Receive, Buffer: make([]byte, 1<<20)}}, count)...)
				a.run(slices.Repeat([]uet.Op{{Kind: uet.Send, Flags: c.flags, Buffer: noise(0, 1<<20)}}, count)...)
				b.finish(count)
				busy := busyPaths(stats(t, l).Rightward)
				assert.GreaterOrEqual(t, busy, c.paths)
				// A single-path flow leaves its path after a timeout, which a busy machine can cause.
				assert.LessOrEqual(t, busy, c.paths+int(a.count("tx_retransmissions")))
			})
		})
	}
}

func TestPathBlackHoledMidTransfer(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		l, a, b := pair(t, lab.Config{Paths: 4, PathRate: 200 * lab.Mbit}, uet.Config{Link: link}, uet.Config{Link: link})
		message, region := noise(0, 48<<20), make([]byte, 48<<20)
		a.post(uet.Op{Kind: uet.Write, Flags: uet.WithData, Key: b.expose(region, 0), Buffer: message})
		// Each path dies in turn, so one of them is that of the ordered sends.
		for path := range 4 {
			require.NoError(t, l.SetFaults(lab.Faults{BlackHoles: []int{path}}))
			for range 10 {
				_, err := a.Do(a.ctx, uet.Op{Kind: uet.Send, Flags: uet.Ordered, Peer: a.peer, Buffer: word(uint64(path))})
				require.NoError(t, err)
				room := make([]byte, 8)
				_, err = b.Receive(b.ctx, b.peer, room)
				require.NoError(t, err)
				require.Equal(t, word(uint64(path)), room)
			}
		}
		a.finish(1)
		b.finish(1)
		requireSame(t, message, region)
		assert.NotZero(t, stats(t, l).Blocked)
	})
}

// fanIn builds a lab in which each other host has a node connected to the first's.
func fanIn(t *testing.T, fabric lab.Config, cfg uet.Config) (l *lab.Lab, target *node, initiators []*node) {
	t.Helper()
	fabric.Left = 1
	l = labtest.New(t, fabric)
	target = open(t, l.Hosts[0], cfg)
	for _, h := range l.Hosts[1:] {
		n := open(t, h, cfg)
		connect(n, target)
		initiators = append(initiators, n)
	}
	return l, target, initiators
}

// incast has every initiator write its own slice of one region at once.
func incast(target *node, initiators []*node, size int) {
	data, region := noise(0, size*len(initiators)), make([]byte, size*len(initiators))
	key := target.expose(region, 0)
	for i, n := range initiators {
		n.post(uet.Op{Kind: uet.Write, Flags: uet.WithData, Key: key, Offset: uint64(i * size), Buffer: data[i*size:][:size]})
	}
	for _, n := range initiators {
		n.finish(1)
	}
	target.finish(len(initiators))
	requireSame(target.t, data, region)
}

func sum(nodes []*node, counter string) (total uint64) {
	for _, n := range nodes {
		total += n.count(counter)
	}
	return total
}

func TestIncastThroughATrimmingSwitch(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) {
		fabric := lab.Config{Hosts: 9, Paths: 2, HostRate: 500 * lab.Mbit, Buffer: 64 << 10, ECN: true, Trim: true}
		l, target, initiators := fanIn(t, fabric, uet.Config{Link: link, Trimming: true})
		incast(target, initiators, 2<<20)
		s := stats(t, l)
		require.NotZero(t, s.Trimmed)
		assert.NotZero(t, target.count("rx_ecn_marked_packets"))
		if link == uet.LinkUDP {
			assert.Zero(t, target.count("rx_trimmed_headers_received"), "the kernel discards trimmed datagrams")
			assert.GreaterOrEqual(t, sum(initiators, "tx_retransmissions"), s.Trimmed)
			return
		}
		// How many timeouts fire depends on how the machine schedules the nodes,
		// so the benchmark counts them. The trims must have been answered.
		assert.InEpsilon(t, s.Trimmed, target.count("rx_trimmed_headers_received"), 0.1)
		assert.Greater(t, sum(initiators, "tx_nack_retransmissions"), s.Trimmed/2)
	})
}

// fetchAndAdd has 8 initiators add 1 to one counter under 5% loss.
func fetchAndAdd(t *testing.T, link uet.Link, each int) {
	t.Helper()
	_, target, initiators := fanIn(t, lab.Config{Hosts: 9, Paths: 4, Faults: lab.Faults{Loss: 0.05}}, uet.Config{Link: link})
	op := uet.Op{Kind: uet.FetchAtomic, Atomic: wire.AtomicSum, Datatype: wire.Uint64, Buffer: word(1), Key: target.expose(word(0), 0)}
	total := each * len(initiators)
	seen := make([]bool, total)
	const batch = 500
	results := make([]byte, 8*batch*len(initiators))
	for range each / batch {
		for i := range batch * len(initiators) {
			op.Result = results[8*i:][:8]
			initiators[i%len(initiators)].post(op)
		}
		for _, n := range initiators {
			n.finish(batch)
		}
		for result := range slices.Chunk(results, 8) {
			old := native.Uint64(result)
			require.True(t, old < uint64(total) && !seen[old], "%d was fetched twice, or is too large", old)
			seen[old] = true
		}
	}
	initiators[0].run(uet.Op{Kind: uet.Read, Key: op.Key, Buffer: results[:8]})
	assert.EqualValues(t, total, native.Uint64(results))
}

func TestFetchAndAddIsExactUnderLoss(t *testing.T) {
	onBothLinks(t, func(t *testing.T, link uet.Link) { fetchAndAdd(t, link, 2000) })
}
