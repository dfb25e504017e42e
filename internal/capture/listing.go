package capture

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxTitleLines is how many lines of other text may precede a listing's first
// packet.
const maxTitleLines = 5

// A listing is the packet log that some implementations keep: a line for each
// packet with TX or RX, its length, and its bytes in hex from the PDS header on.
type listing struct {
	lines *bufio.Scanner
	line  int
	first []string // the first packet's fields, until they are used
	data  []byte
}

func openListing(in io.Reader) (file, error) {
	f := &listing{lines: bufio.NewScanner(transform.NewReader(in, textunicode.BOMOverride(transform.Nop)))}
	for range maxTitleLines + 1 {
		fields, err := f.nextLine()
		if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrTooLong) {
			break
		}
		if err != nil {
			return nil, err
		}
		if directionNamed(fields[0]) != UnknownDirection {
			f.first = fields
			return f, nil
		}
	}
	return nil, ErrNotCapture
}

// nextLine returns the fields of the next line that has any.
func (f *listing) nextLine() ([]string, error) {
	for f.line++; f.lines.Scan(); f.line++ {
		text, _, _ := strings.Cut(f.lines.Text(), "#")
		fields := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;:\x1a", r) })
		if len(fields) > 0 {
			return fields, nil
		}
	}
	if err := f.lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w", f.line, err)
	}
	return nil, io.EOF
}

func directionNamed(name string) Direction {
	switch strings.ToUpper(name) {
	case "TX":
		return Outbound
	case "RX":
		return Inbound
	}
	return UnknownDirection
}

func (f *listing) next(r *record) (err error) {
	fields := f.first
	if f.first = nil; fields == nil {
		if fields, err = f.nextLine(); err != nil {
			return err
		}
	}
	direction := directionNamed(fields[0])
	if direction == UnknownDirection || len(fields) < 3 {
		return fmt.Errorf("line %d: expected TX or RX, a length and the bytes in hex", f.line)
	}
	if slices.ContainsFunc(fields[2:], func(s string) bool { return directionNamed(s) != UnknownDirection }) {
		return fmt.Errorf("line %d holds several packets: end each with a line feed", f.line)
	}
	if f.data, err = hex.AppendDecode(f.data[:0], []byte(strings.Join(fields[2:], ""))); err != nil {
		return fmt.Errorf("line %d: %w", f.line, err)
	}
	length, err := strconv.ParseUint(fields[1], 10, 16)
	if err != nil || int(length) < len(f.data) {
		return fmt.Errorf("line %d: the length is %.20q, but %d bytes follow", f.line, fields[1], len(f.data))
	}
	*r = record{link: linkListing, direction: direction, data: f.data, length: int(length)}
	return nil
}
