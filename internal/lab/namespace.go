package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/vishvananda/netns"
)

// A Namespace is the name of a network namespace, as `ip netns` knows it.
type Namespace string

// Command prepares a program to run in the namespace, with /sys showing the
// namespace's interfaces. The process that starts is the program itself, so
// signals reach it.
func (n Namespace) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ip", append([]string{"netns", "exec", string(n), name}, args...)...)
}

// Run runs a short command in the namespace. An error includes its output.
func (n Namespace) Run(name string, args ...string) error {
	_, err := n.output("", name, args...)
	return err
}

// Do calls f with the calling thread in the namespace. Sockets that f opens
// stay there and can be used from any goroutine. Goroutines that f starts are
// not in the namespace, and /sys does not follow.
func (n Namespace) Do(f func() error) (err error) {
	target, err := netns.GetFromName(string(n))
	if err != nil {
		return fmt.Errorf("namespace %s: %w", n, err)
	}
	defer target.Close()
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	defer func() {
		// A thread that cannot return stays locked, and ends with its goroutine.
		if failed := netns.Set(home); failed != nil {
			err = errors.Join(err, failed)
			return
		}
		runtime.UnlockOSThread()
	}()
	if err := netns.Set(target); err != nil {
		return fmt.Errorf("entering %s: %w", n, err)
	}
	return f()
}

// Sysctl applies settings of the form "net.ipv4.ip_forward=1" to the namespace.
func (n Namespace) Sysctl(settings ...string) error {
	return n.Do(func() error {
		for _, setting := range settings {
			key, value, _ := strings.Cut(setting, "=")
			if err := os.WriteFile("/proc/sys/"+strings.ReplaceAll(key, ".", "/"), []byte(value), 0); err != nil {
				return err
			}
		}
		return nil
	})
}

// output runs a tool by inheriting the thread's namespace, which is several
// times quicker than `ip netns exec` and its mounts.
func (n Namespace) output(stdin, name string, args ...string) (out []byte, err error) {
	err = n.Do(func() error {
		out, err = run(stdin, name, args...)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("in %s: %w", n, err)
	}
	return out, nil
}

func run(stdin, name string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}

// A script is lines of input for ip, tc or nft.
type script []string

func (s *script) addf(format string, args ...any) { *s = append(*s, fmt.Sprintf(format, args...)) }

func (s *script) String() string { return strings.Join(*s, "\n") + "\n" }

// batch feeds a script to ip or tc.
func (n Namespace) batch(tool string, s script) error {
	if len(s) == 0 {
		return nil
	}
	_, err := n.output(s.String(), tool, "-batch", "-")
	return err
}
