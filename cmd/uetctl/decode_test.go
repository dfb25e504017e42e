package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// closeListing is a NOOP that opens PDC 1, its ACK, and a close without ar.
const closeListing = `TX 16 580c0000000000640001000000000000
RX 12 380000000000006400020001
TX 16 5a000000000000650001000200000000
`

func runOnInput(t *testing.T, input string, args ...string) (code int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	code = run(t.Context(), args, strings.NewReader(input), &out, &errOut)
	return code, out.String(), errOut.String()
}

func TestDecodePrintsAndFilters(t *testing.T) {
	code, out, _ := runOnInput(t, closeListing, "decode", "--json", "--pdc", "2", "-c", "1", "-")
	require.Zero(t, code)
	var line struct {
		Frame  int
		Fields map[string]int
	}
	require.NoError(t, json.Unmarshal([]byte(out), &line))
	require.Equal(t, []int{2, 100}, []int{line.Frame, line.Fields["pds.cack_psn"]})

	svg := filepath.Join(t.TempDir(), "psn.svg")
	code, out, _ = runOnInput(t, closeListing, "decode", "--svg", svg, "-")
	require.Zero(t, code)
	require.Empty(t, out)
	drawing, err := os.ReadFile(svg)
	require.NoError(t, err)
	require.Contains(t, string(drawing), "PDC 1</tspan> — requests: 1,", "the close is not drawn")
}

func TestCheckExitCodes(t *testing.T) {
	code, out, _ := runOnInput(t, closeListing, "check", "-")
	require.Equal(t, exitFault, code)
	require.Contains(t, out, "violation control-without-ar (UET §3.5.16.4)")
	require.Contains(t, out, "frame 3 from")

	code, out, _ = runOnInput(t, strings.Replace(closeListing, "5a00", "5a08", 1), "check", "--json", "-")
	require.Zero(t, code)
	require.Contains(t, out, `{"verdict":"pass",`)

	code, out, message := runOnInput(t, "TX 12 080000010000000000000001", "check", "-")
	require.Equal(t, exitTrouble, code)
	require.Contains(t, out, "CANNOT TELL")
	require.Contains(t, message, "--key-file")
}

func TestCaptureCommandsNameBadInput(t *testing.T) {
	for want, args := range map[string][]string{
		"main.go: not a capture":  {"decode", "main.go"},
		"missing.pcap: no such":   {"check", "missing.pcap"},
		"standard input: the fil": {"decode", "-"},
		"--crc":                   {"decode", "--crc", "maybe", "-"},
		"--job: 16777216":         {"decode", "--job", "16777216", "-"},
		"--port: 65536":           {"check", "--port", "65536", "-"},
		"--help":                  {"decode", "--svg", "x.svg", "--json", "-"},
	} {
		code, _, message := runOnInput(t, "", args...)
		require.Equal(t, exitTrouble, code, args)
		require.Contains(t, message, want)
	}
}

// A stalledPipe interrupts the command that waits for it.
type stalledPipe struct {
	interrupt func()
	closed    <-chan struct{}
}

func (p stalledPipe) Read([]byte) (int, error) {
	p.interrupt()
	<-p.closed
	return 0, io.EOF
}

func TestInterruptEndsAStalledPipe(t *testing.T) {
	svg := filepath.Join(t.TempDir(), "psn.svg")
	for _, c := range []struct {
		args        []string
		input, says string
		code        int
	}{
		{[]string{"check", "-"}, closeListing, "violation control-without-ar", exitFault},
		{[]string{"decode", "--svg", svg, "-"}, closeListing, "interrupted after 3 frames", 0},
		{[]string{"mesh", "-"}, "127.0.0.1\n", "interrupted", exitTrouble},
	} {
		var out strings.Builder
		ctx, interrupt := context.WithCancel(t.Context())
		in := io.MultiReader(strings.NewReader(c.input), stalledPipe{interrupt, t.Context().Done()})
		require.Equal(t, c.code, run(ctx, c.args, in, &out, &out), c.args)
		require.Contains(t, out.String(), c.says)
	}
	require.FileExists(t, svg)
}

func TestDecodeSparesItsCaptureAndSaysWhenNothingMatches(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.txt")
	require.NoError(t, os.WriteFile(path, []byte(closeListing), 0o600))
	code, _, message := runOnInput(t, "", "decode", "--svg", path, path)
	require.Equal(t, exitTrouble, code)
	require.Contains(t, message, "--svg would overwrite")

	code, _, message = runOnInput(t, "", "decode", "--pdc", "9", path)
	require.Zero(t, code)
	require.Contains(t, message, "none of its 3 UET packets matches")
}
