package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/uet-go/uet/internal/stats"
	"github.com/uet-go/uet/internal/stats/audit"
)

func newAuditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit [DIR|FILE...]",
		Short: "Judge a job's counters, and name its slowest ranks",
		Long: `Judge the counters of this user's running processes, or those that a job saved
under FI_UET_STATS_DIR, and name the slowest ranks and what they waited for.

The job is unhealthy, and the exit code 1, if any interval exceeds a limit.
Saved counters have intervals of one second.`,
		Example: `  uetctl audit --duration 30s
  mpirun -x FI_UET_STATS_DIR=$PWD/stats ./job && uetctl audit stats
  uetctl audit --max-trims 0.5 --json stats`,
	}
	r, flags, limits := newReporter(cmd), cmd.Flags(), audit.DefaultLimits
	flags.Float64Var(&limits.TrimPercent, "max-trims", limits.TrimPercent, "most trimmed packets in an interval, in `percent`")
	flags.Uint64Var(&limits.OccupancyPercent, "max-occupancy", limits.OccupancyPercent, "fullest PSN window, in `percent`")
	flags.Uint64Var(&limits.StarvationEvents, "max-starvation", limits.StarvationEvents, "most `waits` for credit in an interval that outlast a retransmission timeout")
	duration := flags.DurationP("duration", "D", 5*time.Second, "how long to watch running processes")
	interval := flags.DurationP("interval", "i", time.Second, "length of an interval, for running processes")
	pids := flags.IntSlice("pid", nil, "watch only these processes")
	cmd.RunE = func(cmd *cobra.Command, paths []string) (err error) {
		var a audit.Audit
		switch {
		case !(limits.TrimPercent >= 0) || *interval <= 0 || *duration <= 0:
			err = errors.New("--max-trims cannot be negative, and --duration and --interval must be positive")
		case len(paths) == 0:
			err = auditLive(cmd.Context(), &a, *pids, *duration, *interval)
		case flags.Changed("duration") || flags.Changed("interval") || flags.Changed("pid"):
			err = errors.New("--duration, --interval and --pid are for running processes, not for saved counters")
		default:
			err = auditSaved(&a, paths)
		}
		if err != nil {
			return troubleError{err}
		}
		report := a.Report(limits)
		return r.conclude(cmd, report, report.Findings, func(out io.Writer) { printAudit(out, report) })
	}
	return cmd
}

func auditSaved(a *audit.Audit, paths []string) error {
	for _, path := range paths {
		found := false
		if err := stats.ReadSaved(path, func(s stats.Snapshot) { found = true; a.Add(s) }); err != nil {
			return err
		}
		if !found {
			return fmt.Errorf("%s holds no saved counters; run the job with FI_UET_STATS_DIR set", path)
		}
	}
	return nil
}

func auditLive(ctx context.Context, a *audit.Audit, pids []int, duration, interval time.Duration) error {
	first, err := stats.Live(pids...)
	if err != nil {
		return err
	}
	for _, s := range first {
		a.Begin(s)
	}
	seen := len(first)
	for more := true; more && duration > 0; duration -= interval {
		more = pause(ctx, min(interval, duration))
		all, _ := stats.Live(pids...) // a process that has ended keeps its earlier intervals
		for _, s := range all {
			a.Add(s)
		}
		seen += len(all)
	}
	if seen == 0 {
		return errNoProcess
	}
	return nil
}

func printAudit(out io.Writer, report audit.Report) {
	const shown = 16
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tWORST INTERVAL\t\t\tWAITED FOR\t\t\t\t")
	fmt.Fprintln(table, "PROCESS\tTRIMS\tOCCUPANCY\tSTARVED\tWINDOW\tCREDIT\tRECEIVES\tRESENDS\tWAS LATE")
	for _, f := range report.FEPs[:min(shown, len(report.FEPs))] {
		fmt.Fprintf(table, "%v\t%.3f%%\t%d%%\t%d\t%.0f%%\t%.0f%%\t%.0f%%\t%.0f%%\t%.0f%%\n", f.Identity, f.TrimPercent, f.OccupancyPercent, f.StarvationEvents,
			f.Waits.Window, f.Waits.Credit, f.Waits.Receives, f.Waits.Resends, f.LatePercent)
	}
	table.Flush()
	if rest := len(report.FEPs) - shown; rest > 0 {
		fmt.Fprintf(out, "and %d more, which waited less; --json lists all\n", rest)
	}
	fmt.Fprintln(out)
}
