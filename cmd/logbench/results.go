package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/bench"
)

// resultsName joins the names of the first few scenarios.
func resultsName(scenarios []string) string {
	var stems []string
	for _, path := range scenarios[:min(len(scenarios), 4)] {
		stems = append(stems, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
	}
	return strings.Join(stems, "+")
}

// save does nothing without a dir.
func save(results *bench.Results, dir, name string, stderr io.Writer) error {
	if dir == "" {
		return nil
	}
	stem := filepath.Join(dir, name+time.Now().Format("-20060102-150405"))
	for _, format := range []bench.Format{bench.JSON, bench.CSV, bench.HTML} {
		file, err := os.Create(stem + "." + string(format))
		if err != nil {
			return err
		}
		if err := errors.Join(results.Write(file, format), file.Close()); err != nil {
			return err
		}
	}
	_, _ = fmt.Fprintf(stderr, "Saved %s.json, .csv and .html.\n", stem)
	return nil
}

func read(path string) (*bench.Results, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	results, err := bench.ReadResults(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return results, nil
}

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "report RESULTS.json",
		Short:   "Write saved results again, in any format",
		Example: "  logbench report results/cached-20260101-120000.json --format svg > headline.svg",
		Args:    cobra.ExactArgs(1),
	}
	format := cmd.Flags().String("format", "table", "`NAME` of the format: table, csv, json, html, or svg for the headline plot")
	only := cmd.Flags().StringSlice("only", nil, "`SCENARIOS` to keep (default: all)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		results, err := read(args[0])
		if err == nil && len(*only) > 0 {
			results, err = results.Only(*only...)
		}
		if err != nil {
			return err
		}
		return results.Write(cmd.OutOrStdout(), bench.Format(strings.ToLower(*format)))
	}
	return cmd
}

func compareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare OLD.json NEW.json",
		Short: "Fail if results are worse, beyond a threshold and beyond the noise",
		Args:  cobra.ExactArgs(2),
	}
	threshold := cmd.Flags().Float64("threshold", 10, "`PERCENT` by which a figure may be worse")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !(*threshold >= 0) {
			return errors.New("--threshold must be 0 or more")
		}
		old, err := read(args[0])
		if err != nil {
			return err
		}
		current, err := read(args[1])
		if err != nil {
			return err
		}
		return bench.Compare(cmd.OutOrStdout(), old, current, *threshold/100)
	}
	return cmd
}
