// Package e2e tests the whole stack as users meet it: through the public API
// and the commands, over real links, in the lab.
package e2e
