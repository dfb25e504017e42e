// Package counter names everything that a FEP counts.
package counter

// An ID selects one counter of a Set.
type ID uint8

// A Set holds one value for each ID. Its owner's lock guards it.
type Set [Len]uint64

// Name returns the counter's stable, public name.
func (id ID) Name() string { return table[id].name }

// Help says in a sentence what the counter counts.
func (id ID) Help() string { return table[id].help }

// The counters. Their names, not their numbers, are the promise to users.
const (
	// Links.

	TxLinkDrops ID = iota
	TxTooBig
	TxNoRoute
	RxKernelDrops
	RxForeign
	TxEntropyNotEchoed
	TxGSOFailures

	// Framing.

	TxPackets
	TxBytes
	RxPackets
	RxBytes
	RxBadCRC

	// Transport.

	RxMalformed

	// Len is the number of counters.
	Len
)

var table = [Len]struct{ name, help string }{
	TxLinkDrops:        {"tx_link_drops", "Packets that the link had no room for, or failed to send."},
	TxTooBig:           {"tx_too_big_drops", "Packets larger than the MTU of their route."},
	TxNoRoute:          {"tx_no_route_drops", "Packets to an address with no route."},
	RxKernelDrops:      {"rx_kernel_drops", "Packets that the kernel dropped for lack of receive buffer."},
	RxForeign:          {"rx_foreign_drops", "Packets that were not UET for this FEP, or broke the port rule."},
	TxEntropyNotEchoed: {"tx_entropy_not_echoed", "Replies that could not leave from the request's source port."},
	TxGSOFailures:      {"tx_gso_failures", "Times that the kernel could not segment a run, after which packets are sent singly."},

	TxPackets: {"tx_total_packets", "Packets sent, of every kind."},
	TxBytes:   {"tx_total_bytes", "Bytes sent, from the PDS header on."},
	RxPackets: {"rx_total_packets", "Packets received, of every kind."},
	RxBytes:   {"rx_total_bytes", "Bytes received, from the PDS header on."},
	RxBadCRC:  {"rx_bad_crc_drops", "Packets whose CRC was wrong or missing."},

	RxMalformed: {"rx_malformed_drops", "Packets that were cut short or held a reserved value."},
}
