// Package setting reads values as people type them, so that a flag, a file, a
// dict and an environment variable all give one result.
package setting

import (
	"fmt"
	"math"
	"math/big"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var sizePattern = regexp.MustCompile(`^((?:\d+(?:\.\d*)?|\.\d+)(?:e\+?\d\d?)?)\s*(?:([kmgt])(?:i?b|i)?|b)?$`)

// ParseSize reads a byte count such as 4096, "4gb", "4 GiB" or "1.5g". Every
// unit is a power of 1024.
func ParseSize(text string) (int64, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), " ")))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size; write a number and a unit, as in 512MB or 1.5GiB", text)
	}
	value, _ := new(big.Rat).SetString(match[1])
	if match[2] != "" {
		value.Mul(value, big.NewRat(1<<(10*(1+strings.Index("kmgt", match[2]))), 1))
	}
	bytes := new(big.Int).Quo(value.Num(), value.Denom())
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("%q is too large a size; check its unit", text)
	}
	return bytes.Int64(), nil
}

// FormatSize writes a byte count for people, as in "1.5 GiB".
func FormatSize(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strconv.FormatFloat(math.Round(value*100)/100, 'f', -1, 64) + " " + unit
}

var longUnit = regexp.MustCompile(`(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?`)

// ParseDuration reads a duration such as "1.5s" or "30 min". A bare number counts
// in the given unit.
func ParseDuration(text string, unit time.Duration) (time.Duration, error) {
	compact := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if n, err := strconv.ParseFloat(compact, 64); err == nil && n >= 0 && n*float64(unit) < math.MaxInt64 {
		return time.Duration(n * float64(unit)), nil
	}
	if d, err := time.ParseDuration(longUnit.ReplaceAllString(compact, "$1$2$3")); err == nil && d >= 0 {
		return d, nil
	}
	return 0, fmt.Errorf("%q is not a duration; write it as in 500ms, 10s or 30m", text)
}

// ParseMilliseconds is ParseDuration for settings whose names end in _MS.
func ParseMilliseconds(text string) (time.Duration, error) {
	return ParseDuration(text, time.Millisecond)
}

// ParseBool reads true, false, yes, no, on, off, 1 or 0, in any case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false; write one of those", text)
}

// ParseList splits at commas, semicolons and white space, and drops empty items.
func ParseList(text string) []string {
	return strings.Fields(strings.NewReplacer(",", " ", ";", " ").Replace(text))
}

// Env looks up an environment variable, as os.LookupEnv does. The C library passes environ.Lookup instead.
type Env = func(name string) (value string, ok bool)

// FromEnv stores the parsed variable in *into, unless it is unset or empty.
func FromEnv[T any](env Env, name string, parse func(string) (T, error), into *T) error {
	text, _ := env(name)
	if strings.TrimSpace(text) == "" {
		return nil
	}
	value, err := parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	*into = value
	return nil
}

// ParseInt reads a whole number that is not negative. Programs that write
// settings may end it with ".0".
func ParseInt(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(text), ".0"))
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%q is not a whole number of 0 or more", text)
	}
	return n, nil
}

// ParsePort reads a TCP port, or 0.
func ParsePort(text string) (int, error) {
	port, err := ParseInt(text)
	if err != nil || port > math.MaxUint16 {
		return 0, fmt.Errorf("%q is not a port; give a number up to %d", text, math.MaxUint16)
	}
	return port, nil
}

// ParseRatio reads a share from 0 to 1, written as 0.9 or as 90%.
func ParseRatio(text string) (float64, error) {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	ratio, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		ratio /= 100
	}
	if err == nil && ratio >= 0 && ratio <= 1 {
		return ratio, nil
	}
	return 0, fmt.Errorf("%q is not a share from 0 to 1; write it as in 0.9 or 90%%", text)
}

// Address joins a host and a port. An IPv6 host may come with brackets or without.
func Address(host string, port int) string {
	return net.JoinHostPort(strings.Trim(host, "[] "), strconv.Itoa(port))
}
