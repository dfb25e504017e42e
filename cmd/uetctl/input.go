package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
)

var errInterrupted = errors.New("interrupted")

// An input is a file or a stream whose reading ends with errInterrupted when
// the command is interrupted.
type input struct {
	ctx     context.Context
	from    io.Reader
	release func()
	// live is set for a pipe or a terminal, whose Read may block for ever.
	live   bool
	buffer []byte
}

// openInput opens a file, or standard input for "-".
func openInput(cmd *cobra.Command, path string) (*input, error) {
	in := &input{ctx: cmd.Context(), from: cmd.InOrStdin(), release: func() {}, live: true}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		in.from, in.release = file, func() { file.Close() }
	}
	if file, ok := in.from.(*os.File); ok {
		info, err := file.Stat()
		in.live = err != nil || !info.Mode().IsRegular()
	}
	return in, nil
}

func (in *input) Read(b []byte) (int, error) {
	if in.ctx.Err() != nil {
		return 0, errInterrupted
	}
	if !in.live {
		return in.from.Read(b)
	}
	// An abandoned Read must not write to b.
	if len(in.buffer) < len(b) {
		in.buffer = make([]byte, len(b))
	}
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = in.from.Read(in.buffer[:len(b)])
		done <- err
	}()
	select {
	case err := <-done:
		return copy(b, in.buffer[:n]), err
	case <-in.ctx.Done():
		return 0, errInterrupted
	}
}
