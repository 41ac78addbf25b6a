package telemetry

import (
	"fmt"
	"log/slog"
	"os"
)

// LogFlags are the flags that shape a program's log.
type LogFlags struct{ level, format string }

// AddFlags binds --log-level and --log-format on a flag or pflag set.
func (f *LogFlags) AddFlags(flags interface {
	StringVar(p *string, name, value, usage string)
}) {
	flags.StringVar(&f.level, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&f.format, "log-format", "text", "text or json")
}

// Logger writes to standard error.
func (f *LogFlags) Logger() (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.level)); err != nil {
		return nil, fmt.Errorf("--log-level is %q: use debug, info, warn or error", f.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch f.format {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return nil, fmt.Errorf("--log-format is %q: use text or json", f.format)
}
