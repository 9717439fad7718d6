package recordjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestEveryRecordComesBackExactly(t *testing.T) {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 20),
		rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }))
	rapid.Check(t, func(t *rapid.T) {
		want := Record{
			Topic: "t", Partition: rapid.Int32Min(0).Draw(t, "partition"), Offset: rapid.Int64Min(0).Draw(t, "offset"),
			Key: field.Draw(t, "key"), Value: field.Draw(t, "value"), Time: time.UnixMilli(rapid.Int64Range(-1, 1<<42).Draw(t, "time")).UTC(),
		}
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			want.Headers = append(want.Headers, Header{string(field.Draw(t, "name")), field.Draw(t, "header")})
		}
		line := want.Append(nil)
		got, err := NewDecoder(bytes.NewReader(line)).Next()
		if err != nil || !json.Valid(line) || bytes.ContainsAny(line, "\r\n") || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s gave %+v, %v", line, got, err)
		}
	})
}

func readAll(text string) (values []string, err error) {
	for d := NewDecoder(strings.NewReader(text)); ; {
		r, err := d.Next()
		if errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return values, err
		}
		values = append(values, string(r.Value))
	}
}

func TestLinesAndArraysAreRead(t *testing.T) {
	got, err := readAll("{\"value\":\"a\"}\r\n\n[{\"value\":\"b\",\"headers\":{\"h\":null}},\n {\"value\":{\"base64\":\"Yw==\"}}] []")
	if err != nil || strings.Join(got, "") != "abc" {
		t.Fatal(got, err)
	}
}

func TestWhatCannotBeStoredExactlyIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"key":"k"}`:                             `no "value"`,
		`{"value":{"a":1}}`:                       "put its text in a string",
		`{"value":7}`:                             "put its text in a string",
		`{"value":{"base64":"!"}}`:                "illegal base64",
		`{"value":"v","Key":"k"}`:                 `"Key": a record has no such field`,
		`{"value":"v","value":"w"}`:               "duplicate",
		"{\"value\":\"\xff\"}":                    "invalid UTF-8",
		`{"value":"\ud800"}`:                      "surrogate",
		`{"value":"v","partition":-1}`:            "whole number",
		`{"value":"v","time":5}`:                  "expected a time",
		`{"value":"v","headers":[{"value":"v"}]}`: `"headers": expected`,
		`[{"value":"v"}`:                          "unexpected EOF",
		`{"value":"v"`:                            "unexpected EOF",
		`[[{"value":"v"}]]`:                       "expected an object",
		`"v"`:                                     "expected an object",
	} {
		if _, err := readAll(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
