package stats

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// Live returns a snapshot of each FEP in the given processes, or with none
// given in all that this user may inspect. The error names each process that
// was given and had none; the others' snapshots are still returned.
func Live(pids ...int) (all []Snapshot, missing error) {
	asked := len(pids) > 0
	if !asked {
		var err error
		if pids, err = processes(); err != nil {
			return nil, err
		}
	}
	seen := map[Identity]bool{} // a forked child shows its parent's file
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(pids))) {
		found, err := inspect(pid)
		if asked && len(found) == 0 {
			missing = errors.Join(missing, fmt.Errorf("process %d: %w", pid, cmp.Or(err, errNoFEP)))
		}
		for _, s := range found {
			if !seen[s.Identity] {
				seen[s.Identity] = true
				s.PID = pid // as it is known in our PID namespace
				all = append(all, s)
			}
		}
	}
	return all, missing
}

// ErrNoProcess reports an ID that no process has.
var ErrNoProcess = errors.New("no such process")

var errNoFEP = errors.New("it has no UET endpoint open")

func processes() (pids []int, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func inspect(pid int) (found []Snapshot, err error) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrNoProcess
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if target, _ := os.Readlink(path); target != "/memfd:"+liveName+" (deleted)" {
			continue
		}
		if s, ok := readLive(path); ok {
			found = append(found, s)
		}
	}
	return found, err
}

func readLive(path string) (Snapshot, bool) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return Snapshot{}, false
	}
	defer file.Close()
	const tries = 5
	for range tries {
		content, _ := io.ReadAll(io.NewSectionReader(file, 0, maxLine)) // the CRC tells
		if sum, rest := content[:min(len(content), crc32.Size)], content[min(len(content), crc32.Size):]; len(rest) > 0 {
			line := rest[:bytes.IndexByte(rest, '\n')+1]
			if s, err := parse(line); err == nil && binary.BigEndian.Uint32(sum) == crc32.ChecksumIEEE(line) {
				s.Time = time.Now().UTC() // it is rewritten only when it changes
				return s, true
			}
		}
		time.Sleep(time.Millisecond)
	}
	return Snapshot{}, false
}
