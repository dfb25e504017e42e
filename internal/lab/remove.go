package lab

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
)

const namespaceDir = "/run/netns"

// A throwaway lab's name holds the ID of the process that owns it.
func uniqueName() string { return fmt.Sprintf("uet-%d-%08x", os.Getpid(), rand.Uint32()) }

var throwawayNamespace = regexp.MustCompile(`^(uet-(\d+)-[0-9a-f]{8})-[hr]\d+$`)

// removal is a shell script, so that it can outlive this process. Its
// arguments are the lab's name and a process to spare: the owner, whose main
// thread may be visiting one of the namespaces.
const removal = `
status=0
for path in ` + namespaceDir + `/"$1"-[hr][0-9]*; do
	[ -e "$path" ] || continue
	for pid in $(ip netns pids "${path##*/}"); do
		[ "$pid" = "$2" ] || kill -KILL "$pid" 2>/dev/null
	done
	ip netns delete "${path##*/}" || status=1
done
exit $status`

func removalArgs(script, name string) []string {
	return []string{"-c", script, "uet-lab", name, strconv.Itoa(os.Getpid())}
}

func exists(name string) bool {
	paths, _ := filepath.Glob(filepath.Join(namespaceDir, name+"-[hr][0-9]*")) // the pattern is well-formed
	return len(paths) > 0
}

func remove(name string) error {
	if out, err := exec.Command("sh", removalArgs(removal, name)...).CombinedOutput(); err != nil {
		return fmt.Errorf("removing lab %s: %w: %s", name, err, out)
	}
	return nil
}

// A reaper removes a lab when its owner dies. It waits on a pipe that only the
// owner holds, which covers panics and SIGKILL and needs no signal handler.
type reaper struct {
	cmd  *exec.Cmd
	pipe io.Closer
}

func startReaper(name string) (*reaper, error) {
	cmd := exec.Command("sh", removalArgs("read -r _"+removal, name)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's ^C
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &reaper{cmd, pipe}, cmd.Start()
}

func (r *reaper) stop() error { return errors.Join(r.pipe.Close(), r.cmd.Wait()) }

// removeOrphans removes the labs whose owner and reaper were both killed.
func removeOrphans() {
	entries, _ := os.ReadDir(namespaceDir) // absent until the first namespace is made
	for _, entry := range entries {
		match := throwawayNamespace.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		if _, err := os.Stat("/proc/" + match[2]); errors.Is(err, os.ErrNotExist) {
			_ = remove(match[1]) // another process may be removing it too
		}
	}
}
