package main

// #include "core.h"
import "C"

import (
	"errors"

	"github.com/uet-go/uet"
)

// errnoOf returns a positive libfabric error number, or 0 for OK.
func errnoOf(status uet.Status) C.int {
	switch status {
	case uet.OK:
		return 0
	case uet.ErrQueueFull:
		return C.FI_EAGAIN
	case uet.ErrInvalid, uet.ErrUnaligned:
		return C.FI_EINVAL
	case uet.ErrTooLong, uet.ErrPathMTU:
		return C.FI_EMSGSIZE
	case uet.ErrUnsupported:
		return C.FI_EOPNOTSUPP
	case uet.ErrClosed:
		return C.FI_EOPBADSTATE
	case uet.ErrKeyInUse:
		return C.FI_ENOKEY
	case uet.ErrCanceled:
		return C.FI_ECANCELED
	case uet.ErrTruncated:
		return C.FI_ETRUNC
	case uet.ErrNoMessage:
		return C.FI_ENOMSG
	case uet.ErrUnreachable:
		return C.FI_EHOSTUNREACH
	case uet.ErrPeerLost:
		return C.FI_ETIMEDOUT
	case uet.ErrPeerReset:
		return C.FI_ECONNRESET
	case uet.ErrBadEndpoint:
		return C.FI_ECONNREFUSED
	case uet.ErrBadKey:
		return C.FI_EKEYREJECTED
	case uet.ErrBadJob, uet.ErrPermission, uet.ErrOutOfRange:
		return C.FI_EACCES
	case uet.ErrMemlock:
		return C.FI_ENOMEM
	case uet.ErrAborted:
		return C.FI_ECONNABORTED
	default:
		return C.FI_EREMOTEIO
	}
}

func errnoOfError(err error) C.int {
	if status, ok := errors.AsType[uet.Status](err); ok {
		return errnoOf(status)
	}
	return C.FI_EOTHER
}

//export uet_core_describe
func uet_core_describe(status C.int, text *C.char, size C.size_t) {
	putText(text, size, unprefixed(uet.Status(status).Error()))
}
