package topic

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// Values is the set of values that a setting takes.
type Values struct {
	Type kmsg.ConfigType
	Text string // completes "must be ..."

	// CheckHonoured refuses every value but the setting's default if it is fixed, or below level.
	fixed bool
	level formats.Level

	// canonical returns the one spelling under which a value is stored.
	canonical func(value string) (string, bool)
	// parse takes the place of canonical where a value can be wrong in many ways.
	parse func(value string) (string, error)
}

func integers(kind kmsg.ConfigType, least, most int64) Values {
	text := fmt.Sprintf("%d to %d", least, most)
	if most == math.MaxInt64 {
		text = fmt.Sprintf("%d or more", least)
	}
	return Values{Type: kind, Text: text, canonical: func(value string) (string, bool) {
		n, err := strconv.ParseInt(value, 10, 64)
		return strconv.FormatInt(n, 10), err == nil && least <= n && n <= most
	}}
}

func ints(least, most int64) Values { return integers(kmsg.ConfigTypeInt, least, most) }
func longs(least int64) Values      { return integers(kmsg.ConfigTypeLong, least, math.MaxInt64) }

func oneOf(words ...string) Values {
	return Values{Type: kmsg.ConfigTypeString, Text: "one of " + strings.Join(words, ", "), canonical: func(value string) (string, bool) {
		for _, word := range words {
			if strings.EqualFold(word, value) {
				return word, true
			}
		}
		return "", false
	}}
}

func listOf(words ...string) Values {
	word := oneOf(words...)
	return Values{Type: kmsg.ConfigTypeList, Text: "a list of " + strings.Join(words, ", "), canonical: func(value string) (string, bool) {
		var list []string
		for _, item := range splitList(value) {
			item, ok := word.canonical(item)
			if !ok {
				return "", false
			}
			if !slices.Contains(list, item) {
				list = append(list, item)
			}
		}
		return strings.Join(list, ","), true
	}}
}

var (
	booleans = Values{Type: kmsg.ConfigTypeBoolean, Text: "true or false", canonical: oneOf("true", "false").canonical}

	anyLong = Values{Type: kmsg.ConfigTypeLong, Text: "a whole number", canonical: longs(math.MinInt64).canonical}

	ratios = Values{Type: kmsg.ConfigTypeDouble, Text: "0 to 1", canonical: func(value string) (string, bool) {
		ratio, err := strconv.ParseFloat(value, 64)
		return strconv.FormatFloat(ratio, 'g', -1, 64), err == nil && 0 <= ratio && ratio <= 1
	}}

	replicaLists = Values{Type: kmsg.ConfigTypeList, Text: "* or a list of partition:broker", canonical: func(value string) (string, bool) {
		list := strings.Join(splitList(value), ",")
		return list, onlyOf(list, "0123456789:,*")
	}}

	versions = Values{Type: kmsg.ConfigTypeString, Text: "a Kafka version", canonical: func(value string) (string, bool) {
		return value, value != "" && onlyOf(value, "0123456789.-IV")
	}}
)

func onlyOf(value, characters string) bool { return strings.Trim(value, characters) == "" }

func splitList(value string) []string {
	var items []string
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
