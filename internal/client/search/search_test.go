package search

import (
	"slices"
	"strings"
	"testing"
)

func TestMatch(t *testing.T) {
	records := []struct {
		name       string
		key, value []byte
		headers    []Header
	}{
		{"null", nil, nil, []Header{{"tag", nil}}},
		{"empty", []byte{}, []byte{}, []Header{{"tag", []byte{}}}},
		{"order", []byte("order-1"), []byte("Paid in Zürich"), []Header{{"tag", []byte("a")}, {"tag", []byte("b=c")}, {"from", []byte("Web")}}},
		{"binary", []byte("order-10"), []byte("\xff\x00PAID"), nil},
	}
	for _, c := range []struct {
		query Query
		want  string
	}{
		{Query{}, "null empty order binary"},
		{Query{Key: []byte("order-1")}, "order"},
		{Query{Key: []byte("ORDER-1")}, ""},
		{Query{Key: []byte{}}, "empty"},
		{Query{Headers: []string{"tag"}}, "null empty order"},
		{Query{Headers: []string{"tag="}}, "empty"},
		{Query{Headers: []string{"tag=a", "tag=b=c"}}, "order"},
		{Query{Headers: []string{"tag=a", "from=web"}}, ""},
		{Query{Text: "paid"}, "order binary"},
		{Query{Text: "ZÜRICH"}, "order"},
		{Query{Text: "-10"}, "binary"},
		{Query{Text: "web"}, "order"},
		{Query{Text: "from"}, ""},
		{Query{Text: "p.id"}, ""},
		{Query{Text: "\xff\x00P"}, "binary"},
		{Query{Text: "\xfe\x00P"}, ""},
		{Query{Key: []byte("order-10"), Text: "paid"}, "binary"},
		{Query{Key: []byte("order-10"), Headers: []string{"tag"}}, ""},
	} {
		m, err := c.query.Compile()
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, r := range records {
			if m.Match(r.key, r.value, r.headers) {
				got = append(got, r.name)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q matches %q, want %q", c.query, got, c.want)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	for want, q := range map[string]Query{
		"is not NAME or NAME=VALUE": {Headers: []string{"=v"}},
		"may name 32 headers":       {Headers: slices.Repeat([]string{"h"}, maxHeaders+1)},
		"may have 65536 bytes":      {Text: strings.Repeat("x", maxTermBytes+1)},
	} {
		if _, err := q.Compile(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
