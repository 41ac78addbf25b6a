// Command pack turns the programs in bin/platforms into images and release archives in dist. The
// same programs and flags give the same bytes. `make image` and `make dist` run it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

var programs = []string{"outrigger", "outrigger-handlers"}

// versionPattern is what an image's tag may be, which also suits a file's name.
var versionPattern = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

type release struct {
	version, commit string
	time            time.Time
	// platforms are as in linux/amd64.
	platforms []string
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run() error {
	var r release
	root := flag.String("root", ".", "top of the checkout")
	epoch := flag.Int64("epoch", 0, "time of every file, in seconds since 1970")
	caBundle := flag.String("ca-bundle", "", "root certificates for the images")
	flag.StringVar(&r.version, "version", "", "version, for file names and tags")
	flag.StringVar(&r.commit, "commit", "", "commit, for the images' labels")
	flag.Parse()
	if flag.NArg() < 2 {
		return errors.New("there is no platform to pack: PLATFORMS needs one such as linux/amd64")
	}
	if !versionPattern.MatchString(r.version) {
		return fmt.Errorf("VERSION is %q: use letters, digits, dots, dashes and underscores", r.version)
	}
	r.time, r.platforms = time.Unix(*epoch, 0).UTC(), flag.Args()[1:]
	if err := os.Chdir(*root); err != nil {
		return err
	}
	switch flag.Arg(0) {
	case "images":
		return r.writeImages(*caBundle)
	case "archives":
		return r.writeArchives()
	}
	return fmt.Errorf("cannot pack %q: use images or archives", flag.Arg(0))
}

func built(platform, program string) string {
	return filepath.Join("bin", "platforms", platform, program)
}

func save(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path, content, 0o644); err != nil {
		return err
	}
	fmt.Printf("%s (%.1f MB)\n", path, float64(len(content))/1e6)
	return nil
}
