package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/plan/release"
)

type revisionSummary struct {
	Revision int             `json:"revision"`
	State    release.State   `json:"state"`
	Created  time.Time       `json:"created"`
	Bundle   release.Bundle  `json:"bundle"`
	Config   json.RawMessage `json:"config,omitempty"`
}

func newHistoryCommand() *cobra.Command {
	var flags engineFlags
	cmd := &cobra.Command{
		Use:               "history NAME",
		Short:             "List an extension's revisions",
		Example:           "  olmx history argocd",
		Args:              arguments("NAME"),
		ValidArgsFunction: flags.completeExtensions,
	}
	flags.add(cmd)
	output := outputFlag(cmd, "table", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		engine, err := flags.engine()
		if err != nil {
			return err
		}
		if _, err := getExtension(cmd.Context(), engine.Client, args[0]); err != nil {
			return err
		}
		history, err := engine.Ledger.Revisions(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		slices.Reverse(history)
		summaries, rows := []revisionSummary{}, [][]string{}
		for i, rev := range history {
			summaries = append(summaries, revisionSummary{rev.Number, rev.State, rev.Created, rev.Bundle, rev.Config})
			change := "-"
			if i > 0 {
				change = changeBetween(history[i-1], rev)
			}
			rows = append(rows, []string{fmt.Sprint(rev.Number), string(rev.State), rev.Bundle.Name, change, rev.Created.Format(time.RFC3339)})
		}
		if *output == "json" {
			return printJSON(cmd.OutOrStdout(), summaries)
		}
		return printTable(cmd.OutOrStdout(), []string{"REVISION", "STATE", "BUNDLE", "CHANGED", "CREATED"}, rows)
	}
	return cmd
}

func changeBetween(before, after *release.Revision) string {
	var changed []string
	if before.Bundle.Digest != after.Bundle.Digest {
		changed = append(changed, "bundle")
	}
	if !bytes.Equal(before.Config, after.Config) {
		changed = append(changed, "config")
	}
	if len(changed) == 0 {
		return "-"
	}
	return strings.Join(changed, ", ")
}
