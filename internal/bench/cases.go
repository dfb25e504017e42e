package main

import (
	"slices"

	"github.com/uet-go/uet/internal/lab"
)

const (
	mib      = 1 << 20
	bothUET  = "uet-udp|uet-xdp"
	tcpPeers = "rxm|ucx"
)

var (
	uetUDP = uetperf("uet-udp", "udp")
	uetXDP = uetperf("uet-xdp", "xdp")

	onePercent = lab.Faults{Loss: 0.01}
	fourPaths  = lab.Config{Paths: 4, PathRate: lab.Gbit}
)

func lossless(k contender) contender {
	k.name, k.lossless = k.name+"-lossless", true
	return k
}

func allCases() []benchCase {
	return slices.Concat(streamCases(), smallMessageCases(), providerCases())
}

func streamCases() []benchCase {
	bandwidth := []metric{gbps}
	onePath := []contender{uetUDP, uetXDP, uetProvider.streamed(), ceiling("udp"), ceiling("xdp"), tcp, rxm.streamed(), ucx, rxd.streamed()}
	onePathTargets := []target{
		{of: bothUET, to: tcpPeers, goal: 0.75},
		{of: bothUET, to: "rxd", goal: 8},
		{of: "uet-udp", to: "ceiling-udp", goal: 0.9},
		{of: "uet-xdp", to: "ceiling-xdp", goal: 0.9},
		{of: "uet-fi", to: "uet-udp", goal: 0.9},
	}
	sprayed := []contender{uetUDP, uetXDP, tcp, rxm.streamed(), ucx, rxd.streamed()}
	return []benchCase{{
		name: "paths", title: "four 1 Gb/s paths, one stream of 1 MiB messages",
		fabric: fourPaths, size: mib, metrics: bandwidth, contenders: sprayed,
		targets: []target{{of: "uet-udp", to: "tcp", goal: 3.6}, {of: "uet-xdp", to: "tcp", goal: 3.6}},
	}, {
		name: "paths-loss", title: "four 1 Gb/s paths with 1% loss, one stream of 1 MiB messages",
		fabric: lab.Config{Paths: 4, PathRate: lab.Gbit, Faults: onePercent}, size: mib, metrics: bandwidth, contenders: sprayed,
		targets: []target{{of: "uet-udp", to: "tcp", goal: 3.4}, {of: "uet-xdp", to: "tcp", goal: 3.4}},
	}, {
		name: "stream", title: "back to back, 1 MiB messages",
		size: mib, metrics: bandwidth, contenders: onePath, targets: onePathTargets,
	}, {
		name: "stream-1500", title: "back to back, 1 MiB messages, MTU 1500",
		fabric: lab.Config{MTU: 1500}, size: mib, metrics: bandwidth, contenders: onePath, targets: onePathTargets,
	}, {
		name: "stream-loss", title: "one unlimited path with 1% loss, 1 MiB messages",
		fabric: lab.Config{Paths: 1, Faults: onePercent}, size: mib, metrics: bandwidth,
		contenders: append(slices.Clone(sprayed), lossless(uetUDP), lossless(uetXDP)),
		targets:    []target{{of: "uet-udp", to: "uet-udp-lossless", goal: 0.8}, {of: "uet-xdp", to: "uet-xdp-lossless", goal: 0.8}},
	}}
}

func smallMessageCases() []benchCase {
	peers := []contender{rxm.streamed(), ucx, rxd.streamed()}
	ours := []contender{uetUDP, uetXDP, uetProvider.streamed(), ceiling("udp"), ceiling("xdp")}
	return []benchCase{{
		name: "latency", title: "back to back, 8 bytes, half a round trip",
		size: 8, metrics: []metric{p50, p99}, contenders: slices.Concat(ours, peers),
		targets: []target{
			{of: "uet-udp", to: "rxm", goal: 0.7},
			{of: "uet-xdp", to: "rxm", goal: 0.6},
			{of: "uet-xdp", to: "ucx", goal: 0.65},
		},
	}, {
		name: "latency-loss", title: "one unlimited path with 1% loss, 8 bytes, half a round trip",
		fabric: lab.Config{Paths: 1, Faults: onePercent}, size: 8, metrics: []metric{p99, p50},
		contenders: slices.Concat(ours[:2], peers),
		targets:    []target{{of: "uet-udp", to: "rxd", goal: 0.5}, {of: "uet-xdp", to: "rxd", goal: 0.5}},
	}, {
		name: "rate", title: "back to back, 64-byte messages posted in batches",
		size: 64, metrics: []metric{messageRate}, contenders: slices.Concat(ours, peers),
		targets: []target{{of: bothUET, to: "rxm", goal: 10}},
	}}
}

func providerCases() []benchCase {
	mpi := func(operation string, providers ...provider) (all []contender) {
		for _, p := range providers {
			all = append(all, p.underMPI(operation))
		}
		return all
	}
	// Open MPI 4 refuses the shm provider, so these use our libfabric benchmark.
	local := []contender{uetProvider.streamed(), shm.streamed()}
	versus := func(peer string, goal float64) []target { return []target{{of: "uet-fi", to: peer, goal: goal}} }
	return []benchCase{{
		name: "fi-pingpong", title: "libfabric's fi_pingpong, back to back, 8 bytes",
		size: 8, metrics: []metric{mean}, targets: versus("rxm", 1),
		contenders: []contender{uetProvider.pingponged(), rxm.pingponged(), rxd.pingponged()},
	}, {
		name: "mpi-pingpong", title: "Open MPI, back to back, 8 bytes, half a round trip",
		size: 8, metrics: []metric{p50, p99}, contenders: mpi("pingpong", uetProvider, rxm, rxd), targets: versus("rxm", 1),
	}, {
		name: "mpi-allreduce", title: "Open MPI, two hosts, four 1 Gb/s paths, all-reduce of 64 MiB",
		fabric: fourPaths, size: 64 * mib, metrics: []metric{gbps},
		contenders: mpi("allreduce", uetProvider, rxm, rxd), targets: versus("rxm", 3),
	}, {
		name: "mpi-alltoall", title: "Open MPI, two hosts, four 1 Gb/s paths, all-to-all of 16 MiB",
		fabric: fourPaths, size: 16 * mib, metrics: []metric{gbps}, contenders: mpi("alltoall", uetProvider, rxm, rxd),
	}, {
		name: "local-latency", title: "two libfabric processes on one host, 8 bytes, half a round trip",
		oneHost: true, size: 8, metrics: []metric{p50, p99}, contenders: local, targets: versus("shm", 1),
	}, {
		name: "local-bandwidth", title: "two libfabric processes on one host, 1 MiB messages",
		oneHost: true, size: mib, metrics: []metric{gbps}, contenders: local, targets: versus("shm", 1),
	}}
}
