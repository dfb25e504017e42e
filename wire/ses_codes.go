package wire

// An Opcode is the operation that an SES request asks for. It has 6 bits.
type Opcode uint8

// The request opcodes.
const (
	OpNoOp                 Opcode = 0x00
	OpWrite                Opcode = 0x01
	OpRead                 Opcode = 0x02
	OpAtomic               Opcode = 0x03
	OpFetchingAtomic       Opcode = 0x04
	OpSend                 Opcode = 0x05
	OpRendezvousSend       Opcode = 0x06
	OpDatagramSend         Opcode = 0x07
	OpDeferrableSend       Opcode = 0x08
	OpTaggedSend           Opcode = 0x09
	OpRendezvousTaggedSend Opcode = 0x0a
	OpDeferrableTaggedSend Opcode = 0x0b
	OpReadyToRestart       Opcode = 0x0c
	OpTaggedAtomic         Opcode = 0x0d
	OpTaggedFetchingAtomic Opcode = 0x0e
	OpMessageError         Opcode = 0x0f
)

var opcodeNames = [...]string{
	OpNoOp:                 "NO_OP",
	OpWrite:                "WRITE",
	OpRead:                 "READ",
	OpAtomic:               "ATOMIC",
	OpFetchingAtomic:       "FETCHING_ATOMIC",
	OpSend:                 "SEND",
	OpRendezvousSend:       "RENDEZVOUS_SEND",
	OpDatagramSend:         "DATAGRAM_SEND",
	OpDeferrableSend:       "DEFERRABLE_SEND",
	OpTaggedSend:           "TAGGED_SEND",
	OpRendezvousTaggedSend: "RENDEZVOUS_TSEND",
	OpDeferrableTaggedSend: "DEFERRABLE_TSEND",
	OpReadyToRestart:       "DEFERRABLE_RTR",
	OpTaggedAtomic:         "TSEND_ATOMIC",
	OpTaggedFetchingAtomic: "TSEND_FETCH_ATOMIC",
	OpMessageError:         "MSG_ERROR",
}

func (o Opcode) String() string { return name(opcodeNames[:], uint8(o)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (o Opcode) Defined() bool { return defined(opcodeNames[:], uint8(o)) }

// IsAtomic reports whether an [Atomic] extension follows the header.
func (o Opcode) IsAtomic() bool {
	return o == OpAtomic || o == OpFetchingAtomic || o == OpTaggedAtomic || o == OpTaggedFetchingAtomic
}

// IsRendezvous reports whether a [Rendezvous] extension follows the header.
func (o Opcode) IsRendezvous() bool { return o == OpRendezvousSend || o == OpRendezvousTaggedSend }

// IsDeferrable reports whether restart tokens replace the buffer offset.
func (o Opcode) IsDeferrable() bool { return o == OpDeferrableSend || o == OpDeferrableTaggedSend }

// A ResponseOpcode is the kind of an SES response. It has 6 bits.
type ResponseOpcode uint8

// The response opcodes.
const (
	DefaultResponse  ResponseOpcode = 0 // plain success, which need not be stored
	Response         ResponseOpcode = 1
	ResponseWithData ResponseOpcode = 2
	NoResponse       ResponseOpcode = 3 // delivered, with the result still to come
)

var responseOpcodeNames = [...]string{
	DefaultResponse:  "DEFAULT_RESPONSE",
	Response:         "RESPONSE",
	ResponseWithData: "RESPONSE_W_DATA",
	NoResponse:       "NO_RESPONSE",
}

func (o ResponseOpcode) String() string { return name(responseOpcodeNames[:], uint8(o)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (o ResponseOpcode) Defined() bool { return defined(responseOpcodeNames[:], uint8(o)) }

// A List says where the target put a message. It has 2 bits.
type List uint8

// The lists.
const (
	ListExpected List = 0 // in a posted buffer
	ListOverflow List = 1 // kept as unexpected
)

var listNames = [...]string{
	ListExpected: "EXPECTED",
	ListOverflow: "OVERFLOW",
}

func (l List) String() string { return name(listNames[:], uint8(l)) }

// A ReturnCode is the result of an SES request. It has 6 bits, and success is
// 1, not 0.
type ReturnCode uint8

// The return codes.
const (
	CodeNull                      ReturnCode = 0x00 // no result
	CodeOK                        ReturnCode = 0x01
	CodeBadGeneration             ReturnCode = 0x02
	CodeDisabled                  ReturnCode = 0x03
	CodeDisabledGeneration        ReturnCode = 0x04
	CodeNoMatch                   ReturnCode = 0x05
	CodeUnsupportedOp             ReturnCode = 0x06
	CodeUnsupportedSize           ReturnCode = 0x07
	CodeATInvalid                 ReturnCode = 0x08 // AT is address translation
	CodeATPermission              ReturnCode = 0x09
	CodeATSError                  ReturnCode = 0x0a
	CodeATNoTranslation           ReturnCode = 0x0b
	CodeATOutOfRange              ReturnCode = 0x0c
	CodeHostPoisoned              ReturnCode = 0x0d
	CodeHostUnsuccessful          ReturnCode = 0x0e
	CodeAtomicUnsupportedOp       ReturnCode = 0x0f
	CodeAtomicUnsupportedDatatype ReturnCode = 0x10
	CodeAtomicUnsupportedSize     ReturnCode = 0x11
	CodeAtomicUnaligned           ReturnCode = 0x12
	CodeAtomicNaN                 ReturnCode = 0x13
	CodeAtomicUnderflow           ReturnCode = 0x14
	CodeAtomicOverflow            ReturnCode = 0x15
	CodeAtomicInexact             ReturnCode = 0x16
	CodePermissionViolation       ReturnCode = 0x17
	CodeOpViolation               ReturnCode = 0x18
	CodeBadIndex                  ReturnCode = 0x19
	CodeBadPID                    ReturnCode = 0x1a
	CodeBadJobID                  ReturnCode = 0x1b
	CodeBadKey                    ReturnCode = 0x1c
	CodeBadAddress                ReturnCode = 0x1d
	CodeCancelled                 ReturnCode = 0x1e
	CodeUndeliverable             ReturnCode = 0x1f
	CodeUncorrectable             ReturnCode = 0x20
	CodeUncorrectableTransient    ReturnCode = 0x21
	CodeTooLong                   ReturnCode = 0x22
	CodeInitiatorError            ReturnCode = 0x23
	CodeDropped                   ReturnCode = 0x24
)

var returnCodeNames = [...]string{
	CodeNull:                      "NULL",
	CodeOK:                        "OK",
	CodeBadGeneration:             "BAD_GENERATION",
	CodeDisabled:                  "DISABLED",
	CodeDisabledGeneration:        "DISABLED_GEN",
	CodeNoMatch:                   "NO_MATCH",
	CodeUnsupportedOp:             "UNSUPPORTED_OP",
	CodeUnsupportedSize:           "UNSUPPORTED_SIZE",
	CodeATInvalid:                 "AT_INVALID",
	CodeATPermission:              "AT_PERM",
	CodeATSError:                  "AT_ATS_ERROR",
	CodeATNoTranslation:           "AT_NO_TRANS",
	CodeATOutOfRange:              "AT_OUT_OF_RANGE",
	CodeHostPoisoned:              "HOST_POISONED",
	CodeHostUnsuccessful:          "HOST_UNSUCCESS_CMPL",
	CodeAtomicUnsupportedOp:       "AMO_UNSUPPORTED_OP",
	CodeAtomicUnsupportedDatatype: "AMO_UNSUPPORTED_DT",
	CodeAtomicUnsupportedSize:     "AMO_UNSUPPORTED_SIZE",
	CodeAtomicUnaligned:           "AMO_UNALIGNED",
	CodeAtomicNaN:                 "AMO_FP_NAN",
	CodeAtomicUnderflow:           "AMO_FP_UNDERFLOW",
	CodeAtomicOverflow:            "AMO_FP_OVERFLOW",
	CodeAtomicInexact:             "AMO_FP_INEXACT",
	CodePermissionViolation:       "PERM_VIOLATION",
	CodeOpViolation:               "OP_VIOLATION",
	CodeBadIndex:                  "BAD_INDEX",
	CodeBadPID:                    "BAD_PID",
	CodeBadJobID:                  "BAD_JOB_ID",
	CodeBadKey:                    "BAD_MKEY",
	CodeBadAddress:                "BAD_ADDR",
	CodeCancelled:                 "CANCELLED",
	CodeUndeliverable:             "UNDELIVERABLE",
	CodeUncorrectable:             "UNCOR",
	CodeUncorrectableTransient:    "UNCOR_TRNSNT",
	CodeTooLong:                   "TOO_LONG",
	CodeInitiatorError:            "INITIATOR_ERR",
	CodeDropped:                   "DROPPED",
}

func (c ReturnCode) String() string { return name(returnCodeNames[:], uint8(c)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (c ReturnCode) Defined() bool { return defined(returnCodeNames[:], uint8(c)) }

// An AtomicOp is what an atomic request does to each element.
type AtomicOp uint8

// The atomic operations.
const (
	AtomicMin           AtomicOp = 0x00
	AtomicMax           AtomicOp = 0x01
	AtomicSum           AtomicOp = 0x02
	AtomicDiff          AtomicOp = 0x03 // target - operand
	AtomicProd          AtomicOp = 0x04
	AtomicLogicalOr     AtomicOp = 0x05
	AtomicLogicalAnd    AtomicOp = 0x06
	AtomicOr            AtomicOp = 0x07
	AtomicAnd           AtomicOp = 0x08
	AtomicLogicalXor    AtomicOp = 0x09
	AtomicXor           AtomicOp = 0x0a
	AtomicRead          AtomicOp = 0x0b
	AtomicWrite         AtomicOp = 0x0c
	AtomicCompareSwap   AtomicOp = 0x0d
	AtomicCompareSwapNE AtomicOp = 0x0e
	AtomicCompareSwapLE AtomicOp = 0x0f
	AtomicCompareSwapLT AtomicOp = 0x10 // swaps if compare < target
	AtomicCompareSwapGE AtomicOp = 0x11
	AtomicCompareSwapGT AtomicOp = 0x12
	AtomicMaskedSwap    AtomicOp = 0x13 // (target & mask) ^ operand
	AtomicInvalidate    AtomicOp = 0x14
)

var atomicOpNames = [...]string{
	AtomicMin:           "MIN",
	AtomicMax:           "MAX",
	AtomicSum:           "SUM",
	AtomicDiff:          "DIFF",
	AtomicProd:          "PROD",
	AtomicLogicalOr:     "LOR",
	AtomicLogicalAnd:    "LAND",
	AtomicOr:            "BOR",
	AtomicAnd:           "BAND",
	AtomicLogicalXor:    "LXOR",
	AtomicXor:           "BXOR",
	AtomicRead:          "READ",
	AtomicWrite:         "WRITE",
	AtomicCompareSwap:   "CSWAP",
	AtomicCompareSwapNE: "CSWAP_NE",
	AtomicCompareSwapLE: "CSWAP_LE",
	AtomicCompareSwapLT: "CSWAP_LT",
	AtomicCompareSwapGE: "CSWAP_GE",
	AtomicCompareSwapGT: "CSWAP_GT",
	AtomicMaskedSwap:    "MSWAP",
	AtomicInvalidate:    "INVAL",
}

func (o AtomicOp) String() string { return name(atomicOpNames[:], uint8(o)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (o AtomicOp) Defined() bool { return defined(atomicOpNames[:], uint8(o)) }

// TwoOperands reports whether the payload is a compare value or mask followed
// by a swap value, each of [OperandLen] bytes.
func (o AtomicOp) TwoOperands() bool { return o >= AtomicCompareSwap && o <= AtomicMaskedSwap }

// A Datatype is the element type of an atomic request.
type Datatype uint8

// The atomic datatypes.
const (
	Int8              Datatype = 0x00
	Uint8             Datatype = 0x01
	Int16             Datatype = 0x02
	Uint16            Datatype = 0x03
	Int32             Datatype = 0x04
	Uint32            Datatype = 0x05
	Int64             Datatype = 0x06
	Uint64            Datatype = 0x07
	Int128            Datatype = 0x08
	Uint128           Datatype = 0x09
	Float             Datatype = 0x0a
	Double            Datatype = 0x0b
	FloatComplex      Datatype = 0x0c
	DoubleComplex     Datatype = 0x0d
	LongDouble        Datatype = 0x0e
	LongDoubleComplex Datatype = 0x0f
	BFloat16          Datatype = 0x10
	Float16           Datatype = 0x11
)

var datatypeNames = [...]string{
	Int8:              "INT8",
	Uint8:             "UINT8",
	Int16:             "INT16",
	Uint16:            "UINT16",
	Int32:             "INT32",
	Uint32:            "UINT32",
	Int64:             "INT64",
	Uint64:            "UINT64",
	Int128:            "INT128",
	Uint128:           "UINT128",
	Float:             "FLOAT",
	Double:            "DOUBLE",
	FloatComplex:      "FLOAT_COMPLEX",
	DoubleComplex:     "DOUBLE_COMPLEX",
	LongDouble:        "LONG_DOUBLE",
	LongDoubleComplex: "LONG_DOUBLE_COMPLEX",
	BFloat16:          "BF16",
	Float16:           "FP16",
}

func (d Datatype) String() string { return name(datatypeNames[:], uint8(d)) }

// Defined reports whether UET 1.0 gives the value a meaning.
func (d Datatype) Defined() bool { return defined(datatypeNames[:], uint8(d)) }
