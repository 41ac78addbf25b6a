// Package render draws what the command line shows to people.
package render

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

// Printer writes lines in which no text can act on the terminal.
type Printer struct {
	out    io.Writer
	colour bool
}

// New uses colour when out is a terminal and the environment does not object.
func New(out io.Writer) *Printer {
	file, isFile := out.(*os.File)
	return &Printer{out, isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// Styled is text that Line shows in a colour.
type Styled struct{ code, text string }

// Bad is for what blocks or failed.
func Bad(text string) Styled { return Styled{"1;31", text} }

// Good is for what is done.
func Good(text string) Styled { return Styled{"32", text} }

// Notable is for what deserves a second look.
func Notable(text string) Styled { return Styled{"33", text} }

func strong(text string) Styled { return Styled{"1", text} }
func faint(text string) Styled  { return Styled{"2", text} }

// Line prints its parts with nothing between them.
func (p *Printer) Line(parts ...any) {
	var line strings.Builder
	for _, part := range parts {
		styled, ok := part.(Styled)
		switch {
		case !ok:
			line.WriteString(Harmless(fmt.Sprint(part)))
		case p.colour && styled.text != "":
			line.WriteString("\x1b[" + styled.code + "m" + Harmless(styled.text) + "\x1b[0m")
		default:
			line.WriteString(Harmless(styled.text))
		}
	}
	_, _ = fmt.Fprintln(p.out, strings.TrimRight(line.String(), " "))
}

// Harmless spells out the characters that could move the cursor, forge a line or reorder text.
func Harmless(text string) string {
	var out strings.Builder
	for _, r := range text {
		if isHarmful(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func isHarmful(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// JSON prints a document. It escapes the harmful characters that JSON allows raw in a string.
func (p *Printer) JSON(document []byte) error {
	var out strings.Builder
	for _, r := range string(document) {
		if r > '~' && isHarmful(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := fmt.Fprintln(p.out, out.String())
	return err
}

// Count is "1 pass" or "2 passes".
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

func objectName(o *pb.ObjectRef) string { return nameFrom(nil, o) }

// nameFrom leaves out the namespace when it is the parent's.
func nameFrom(parent, o *pb.ObjectRef) string {
	if o.GetNamespace() == "" || o.GetNamespace() == parent.GetNamespace() {
		return o.GetKind() + " " + o.GetName()
	}
	return o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
}

// words turns CAUSE_GRACE_PERIOD into "grace period".
func words(enum fmt.Stringer) string {
	_, name, _ := strings.Cut(enum.String(), "_")
	return strings.ToLower(strings.ReplaceAll(name, "_", " "))
}

func phaseName(phase pb.Phase) string {
	if phase == pb.Phase_PHASE_UNSPECIFIED {
		return "GUARD"
	}
	return strings.ToUpper(words(phase))
}
