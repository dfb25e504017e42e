package sim

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/internal/sim/scenario"
)

// BenchmarkPermutation shows that time follows packets: ns/packet should vary
// little with the size of the flows, and only by cache misses with the hosts.
func BenchmarkPermutation(b *testing.B) {
	for _, size := range []struct{ k, megabytes int }{{8, 2}, {8, 8}, {8, 32}, {16, 2}, {16, 8}, {32, 2}} {
		s := scenario.Default()
		s.Topology.FatTree = size.k
		s.Workload = scenario.Workload{Kind: scenario.Permutation, Bytes: int64(size.megabytes) * 1e6}
		b.Run(fmt.Sprintf("hosts=%d/MB=%d", size.k*size.k*size.k/4, size.megabytes), func(b *testing.B) {
			var packets int64
			for b.Loop() {
				r, err := Run(b.Context(), s, Options{})
				require.NoError(b, err)
				require.Equal(b, r.Flows, r.Completed)
				packets += r.Packets
			}
			b.ReportMetric(float64(b.Elapsed())/float64(packets), "ns/packet")
		})
	}
}
