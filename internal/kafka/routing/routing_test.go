package routing

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

func recordWith(headers ...Header) (r batch.Record) {
	for _, h := range headers {
		r = r.WithHeader(h.Name, []byte(h.Value))
	}
	return r
}

func TestPatterns(t *testing.T) {
	longest := strings.Repeat("#.a.", MaxWords/2) + "b"
	for pattern, keys := range map[string]struct{ yes, no []string }{
		"order.*.eu": {[]string{"order.paid.eu", "order..eu"}, []string{"order.eu", "order.a.b.eu", "Order.paid.eu", "order.paid.eu."}},
		"audit.#":    {[]string{"audit", "audit.", "audit.a.b"}, []string{"", "audits", ".audit"}},
		"#":          {[]string{"", ".", "a.b"}, nil},
		"*":          {[]string{"a", "#"}, []string{"", "."}},
		"*.*":        {[]string{".", "a."}, []string{"a"}},
		"#.#.a.#.#":  {[]string{"a", "b.a.c"}, []string{"", "b"}},
		// A matcher that backtracks would never finish these.
		longest: {[]string{strings.Repeat("a.", 5000) + "b"}, []string{strings.Repeat("a.", 5000) + "c"}},
	} {
		bindings, err := Parse(pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range slices.Concat(keys.yes, keys.no) {
			if got := For("t", bindings).MatchRecord(recordWith(Header{KeyHeader, key})); got != slices.Contains(keys.yes, key) {
				t.Errorf("%s on %.40q gives %v", pattern, key, got)
			}
		}
	}
}

func naiveWords(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return naiveWords(pattern[1:], key) || len(key) > 0 && naiveWords(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && naiveWords(pattern[1:], key[1:])
}

func naive(bindings []Binding, topic string, headers []Header) bool {
	var key []string
	for _, h := range headers {
		if strings.EqualFold(h.Name, KeyHeader) {
			if key = nil; h.Value != "" {
				key = strings.Split(h.Value, ".")
			}
		}
	}
	bindings = slices.DeleteFunc(slices.Clone(bindings), func(b Binding) bool { return b.Topic != "" && b.Topic != topic })
	return len(bindings) == 0 || slices.ContainsFunc(bindings, func(b Binding) bool {
		met := 0
		for _, want := range b.Headers {
			if slices.ContainsFunc(headers, func(h Header) bool { return strings.EqualFold(h.Name, want.Name) && h.Value == want.Value }) {
				met++
			}
		}
		return (met == len(b.Headers) || b.Any && met > 0) && (b.Key == "" || naiveWords(strings.Split(b.Key, "."), key))
	})
}

func TestFiltersAgreeWithANaiveModel(t *testing.T) {
	dotted := func(words ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(words), 0, 6), func(w []string) string { return strings.Join(w, ".") })
	}
	headers := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Header {
		return Header{rapid.SampledFrom([]string{"a", "A", "@", "`"}).Draw(t, "name"), rapid.SampledFrom([]string{"", "x", "X"}).Draw(t, "value")}
	}), 0, 3)
	binding := rapid.Custom(func(t *rapid.T) Binding {
		return Binding{rapid.SampledFrom([]string{"", "t", "u"}).Draw(t, "topic"), dotted("#", "*", "a", "b", "").Draw(t, "pattern"),
			headers.Draw(t, "headers"), rapid.Bool().Draw(t, "any")}
	}).Filter(func(b Binding) bool { return b.check() == nil })
	rapid.Check(t, func(t *rapid.T) {
		bindings := rapid.SliceOfN(binding, 0, 3).Draw(t, "bindings")
		f := For("t", bindings)
		for range 50 {
			has := headers.Draw(t, "headers")
			for _, key := range rapid.SliceOfN(dotted("a", "b", "", "*"), 0, 2).Draw(t, "keys") {
				has = append(has, Header{"X-Routing-Key", key})
			}
			listed := f.Match(func(yield func(string, []byte) bool) {
				for _, h := range has {
					yield(h.Name, []byte(h.Value))
				}
			})
			if want, got := naive(bindings, "t", has), f.MatchRecord(recordWith(has...)); got != want || listed != want {
				t.Fatalf("%q on %q gives %v and %v, want %v", bindings, has, got, listed, want)
			}
		}
	})
}

func TestAnyBytesSurviveFormatAndParse(t *testing.T) {
	text := rapid.OneOf(rapid.StringN(1, 8, -1), rapid.StringMatching(`[ ,=:%+a\n]{1,6}`), rapid.Just("\xff\x1b"), rapid.Just("match:any"))
	rapid.Check(t, func(t *rapid.T) {
		want := []Binding{{text.Draw(t, "topic"), text.Draw(t, "key"), []Header{{text.Draw(t, "name"), text.Draw(t, "value")}}, rapid.Bool().Draw(t, "any")}}
		if Check(want) != nil {
			t.Skip()
		}
		if got, err := Parse(Format(want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q gives %q, %v", Format(want), got, err)
		}
	})
}

func TestParse(t *testing.T) {
	got, err := Parse(" a.# ,\r\n, Region=eu  Match:ANY url=a:b=c Topic:Jobs,a.#")
	if want := "a.#,topic:Jobs match:any Region=eu url=a%3Ab%3Dc"; err != nil || Format(got) != want {
		t.Errorf("got %q, %v, want %q", Format(got), err, want)
	}
	for text, cause := range map[string]string{
		"a.* b.#":                               "two patterns",
		"order*":                                "whole words",
		"region =eu":                            "needs a name",
		"topic: jobs":                           "one topic's name",
		"topic:jobs":                            "needs a pattern or a header",
		"match:any a":                           "needs headers",
		"key:a":                                 "none of topic:NAME",
		"rate=5%":                               "hexadecimal",
		strings.Repeat("a", MaxKeyBytes+1):      "256 bytes",
		strings.Repeat(".", MaxWords):           "64 words",
		strings.Repeat("a,", MaxBindings+1):     "65 bindings",
		strings.Repeat("a=1 b=2,", MaxBindings): "128 headers",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.30q gives %v, want %q", text, err, cause)
		}
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	bindings, _ := Parse("a.*.c, #.z region=eu")
	f, r := For("t", bindings), recordWith(Header{KeyHeader, "a.b.z"}, Header{"region", "eu"})
	if n := testing.AllocsPerRun(10, func() { f.MatchRecord(r) }); n != 0 {
		t.Errorf("a match allocates %v times", n)
	}
}
