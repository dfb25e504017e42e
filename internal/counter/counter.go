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

	// Security.

	TSSOutAuth
	TSSOutInvokeFail
	TSSInAuth
	TSSInAuthFail
	TSSInInvalid
	TSSInInvalidSA
	TSSInOtherDomain
	TSSInLate
	TSSInLocked
	TSSInTrimmed
	TSSInCleartext
	TSSInSealed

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

	TSSOutAuth:       {"tss_out_auth_pkts", "Packets sealed."},
	TSSOutInvokeFail: {"tss_out_invoke_fail", "Packets not sent because the key has sealed all that it may."},
	TSSInAuth:        {"tss_in_auth_pkts", "Packets authenticated."},
	TSSInAuthFail:    {"tss_in_auth_fail_pkts", "Packets that were altered, forged or sealed with another key."},
	TSSInInvalid:     {"tss_in_invalid", "Packets whose TSS header was cut short or not of the domain's form."},
	TSSInInvalidSA:   {"tss_in_invalid_sa", "Packets sealed with a key that is retired or not yet installed."},
	TSSInOtherDomain: {"tss_in_other_domain_drops", "Packets of another secure domain, as from another key file."},
	TSSInLate:        {"tss_in_late_pkts", "Packets of an expired epoch."},
	TSSInLocked:      {"tss_in_locked_drops", "Packets refused because authentication failures passed the domain's limit."},
	TSSInTrimmed:     {"tss_in_trimmed_drops", "Trimmed packets dropped because they cannot be authenticated."},
	TSSInCleartext:   {"tss_in_cleartext_drops", "Packets without a seal, while security is on."},
	TSSInSealed:      {"tss_in_sealed_drops", "Packets with a seal, while security is off."},

	RxMalformed: {"rx_malformed_drops", "Packets that were cut short or held a reserved value."},
}
