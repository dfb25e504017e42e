package wire

import "hash/crc32"

// CRCLen is the length of the CRC trailer.
const CRCLen = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// UpdateCRC extends a CRC-32C, which starts at 0, over b. The trailer covers
// the IP source and destination addresses, the UDP header with checksum 0 (or
// the entropy header), and everything after that. The UDP length counts the
// trailer.
func UpdateCRC(crc uint32, b []byte) uint32 { return crc32.Update(crc, castagnoli, b) }

// AppendCRC adds the trailer to b. Unlike in iSCSI and SCTP it is big-endian.
func AppendCRC(b []byte, crc uint32) []byte { return be.AppendUint32(b, crc) }

// CheckCRC reports whether b ends in the right trailer and returns b without
// it. The argument crc is that of the covered bytes which precede b.
func CheckCRC(crc uint32, b []byte) (body []byte, ok bool) {
	if len(b) < CRCLen {
		return nil, false
	}
	body = b[:len(b)-CRCLen]
	return body, UpdateCRC(crc, body) == be.Uint32(b[len(body):])
}
