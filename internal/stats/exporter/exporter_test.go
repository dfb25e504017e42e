package exporter

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/require"

	"github.com/uet-go/uet/internal/stats"
)

func TestMetricsFollowPrometheusConventions(t *testing.T) {
	s := stats.Snapshot{
		Identity: stats.Identity{PID: 7, Program: "a\"}\nb", Rank: "2", Address: netip.MustParseAddrPort("10.0.0.1:4793")},
		Counters: map[string]uint64{"rx_total_packets": 5, "avg_fabric_rtt_us": 250, "rx_reorder_buffer_occupancy_percent": 40, "tx_timeout_retransmissions": 3},
	}
	response := httptest.NewRecorder()
	Handler("v1", func() ([]stats.Snapshot, error) { return []stats.Snapshot{s}, nil }).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	const labels = `pid="7",program="a\"}\nb",rank="2"}`
	for _, line := range []string{
		`uet_build_info{version="v1"} 1`,
		`uet_rx_packets_total{address="10.0.0.1:4793",` + labels + ` 5`,
		`uet_tx_packets_total{address="10.0.0.1:4793",` + labels + ` 0`,
		`uet_rtt_seconds{address="10.0.0.1:4793",` + labels + ` 0.00025`,
		`uet_rx_reorder_buffer_occupancy_ratio{address="10.0.0.1:4793",` + labels + ` 0.4`,
		`uet_retransmits_total{address="10.0.0.1:4793",cause="timeout",` + labels + ` 3`,
	} {
		require.Contains(t, response.Body.String(), "\n"+line+"\n")
	}
	problems, err := promlint.New(response.Body).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
}
