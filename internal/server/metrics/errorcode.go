package metrics

import (
	"reflect"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// errorCode returns the first error code in what a wire.Meter is given, or 0.
func errorCode(answer any) int16 {
	switch answer := answer.(type) {
	case *kmsg.ProduceResponse: // too frequent for reflection
		for i := range answer.Topics {
			for j := range answer.Topics[i].Partitions {
				if code := answer.Topics[i].Partitions[j].ErrorCode; code != 0 {
					return code
				}
			}
		}
	case interface{ ErrorCode() int16 }:
		return answer.ErrorCode()
	case error:
		return kafkaerr.Code(answer)
	case kmsg.Response:
		return firstCode(reflect.Indirect(reflect.ValueOf(answer)))
	}
	return 0
}

// firstCode searches a code, a struct, or a slice of structs.
func firstCode(v reflect.Value) int16 {
	switch v.Kind() {
	case reflect.Int16:
		return int16(v.Int())
	case reflect.Slice:
		for i := range v.Len() {
			if code := firstCode(v.Index(i)); code != 0 {
				return code
			}
		}
	case reflect.Struct:
		for _, field := range codeFields(v.Type()) {
			if code := firstCode(v.Field(field)); code != 0 {
				return code
			}
		}
	}
	return 0
}

// codeFieldsOf remembers codeFields, which depends on the type alone.
var codeFieldsOf sync.Map

// codeFields returns the fields of a struct that are error codes or may hold some.
func codeFields(t reflect.Type) []int {
	if known, ok := codeFieldsOf.Load(t); ok {
		return known.([]int)
	}
	var fields []int
	for i := range t.NumField() {
		f := t.Field(i)
		isCode := f.Type.Kind() == reflect.Int16 && strings.HasSuffix(f.Name, "ErrorCode")
		if isCode || f.Anonymous && f.Type.Kind() == reflect.Struct || f.Type.Kind() == reflect.Slice && f.Type.Elem().Kind() == reflect.Struct {
			fields = append(fields, i)
		}
	}
	codeFieldsOf.Store(t, fields)
	return fields
}
