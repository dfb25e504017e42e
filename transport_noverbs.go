//go:build !verbs

package uet

import (
	"fmt"

	"github.com/uet-go/uet/internal/core"
)

const haveVerbs = false

func chooseVerbsAddress(*Config) error { return nil }

func (f *FEP) openVerbs() (core.Sibling, error) {
	return nil, fmt.Errorf("uet: transport %v needs RoCE, and %w", f.config.Transports, errNoVerbs)
}
