package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/outrigger-dev/outrigger/internal/version"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print which build this is",
		Example: "  outrigger version",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(command.OutOrStdout(), "outrigger %s (%s)\n", version.String(), version.Details())
			return err
		},
	}
}
