package pvccleanup

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	graceField      = "spec.volumeSpec.cleanupGracePeriod"
	graceAnnotation = "mysql.presslabs.org/cleanup-grace-period"
	// longestGrace keeps deadlines far from where time.Duration wraps round into the past.
	longestGrace = 100 * 365 * 24 * time.Hour
)

var errNoGrace = errors.New("neither " + graceField + " nor the annotation " + graceAnnotation + " is set")

// gracePeriod never falls back from a field that it cannot read to the annotation, which may be shorter.
func gracePeriod(field json.RawMessage, annotations map[string]string) (time.Duration, error) {
	if text := string(field); text != "" && text != "null" {
		return parseGrace(graceField, strings.Trim(text, `"`))
	}
	if text, ok := annotations[graceAnnotation]; ok {
		return parseGrace("the annotation "+graceAnnotation, text)
	}
	return 0, errNoGrace
}

func parseGrace(source, text string) (time.Duration, error) {
	duration := strings.TrimSpace(text)
	if _, err := strconv.ParseUint(duration, 10, 64); err == nil {
		duration += "s"
	}
	grace, err := time.ParseDuration(duration)
	if err != nil || grace < 0 || grace > longestGrace {
		return 0, fmt.Errorf("%s is %.64q: give whole seconds or a duration such as 10m, from 0 to 100 years", source, text)
	}
	return grace, nil
}
