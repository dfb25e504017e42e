//go:build !verbs

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func newRoCECommand() *cobra.Command {
	return &cobra.Command{
		Use: "roce", Short: "List RoCE ports, or talk to rping and ibv_rc_pingpong (not in this build)", DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return troubleError{errors.New("this program was built without RoCE; build it with cgo and -tags verbs, which needs rdma-core")}
		},
	}
}
