package main

// #include "core.h"
import "C"

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// warned holds the warnings given so far: MPI opens several domains in each rank.
var warned sync.Map

func warnOnce(urgent bool, warning string) {
	if _, repeated := warned.LoadOrStore(warning, true); !repeated {
		logLine(C.FI_LOG_WARN, urgent, warning)
	}
}

// A logHandler writes to libfabric's log, which adds the time and our name.
type logHandler struct {
	attrs []slog.Attr
	// Warnings are dropped until the FEP is open. Its Info then has them.
	open *atomic.Bool
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level == slog.LevelInfo || level > slog.LevelInfo && h.open.Load()
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{slices.Concat(h.attrs, attrs), h.open}
}

func (h logHandler) WithGroup(string) slog.Handler { return h }

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	words := []string{unprefixed(r.Message)}
	r.AddAttrs(h.attrs...)
	for a := range r.Attrs {
		if value := a.Value.String(); strings.Contains(value, " ") {
			words = append(words, fmt.Sprintf("%s=%q", a.Key, value))
		} else {
			words = append(words, a.String())
		}
	}
	if line := strings.Join(words, " "); r.Level > slog.LevelInfo {
		warnOnce(true, line)
	} else {
		logLine(C.FI_LOG_INFO, false, line)
	}
	return nil
}

func unprefixed(text string) string { return strings.ReplaceAll(text, "uet: ", "") }
