package report_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// fill gives each list one entry, and each pointer a target. If full, it sets every other value too.
func fill(v reflect.Value, name string, full bool) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		if full {
			v.Set(reflect.ValueOf(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() {
				fill(v.Field(i), strings.ToLower(field.Name), full)
			}
		}
	case kind == reflect.Pointer && (full || v.Type().Elem().Kind() == reflect.Struct):
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), name, full)
	case kind == reflect.Slice && (full || v.Type().Elem().Kind() == reflect.Struct):
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), name, full)
	case !full:
	case kind == reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"key": name}))
	case kind == reflect.String:
		v.SetString(name)
	case kind == reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(len(name)).Convert(v.Type()))
	}
}

func filled[T any]() (value T) {
	fill(reflect.ValueOf(&value).Elem(), "", true)
	return value
}

// sample shows a document's names and types, and what it leaves out when that is empty.
func sample(t *testing.T, document reflect.Type) []byte {
	full, sparse, empty := reflect.New(document), reflect.New(document), reflect.New(document)
	fill(full.Elem(), "", true)
	fill(sparse.Elem(), "", false)
	text, err := json.MarshalIndent(map[string]any{
		"full": full.Interface(), "sparse": sparse.Interface(), "empty": empty.Interface(),
	}, "", " ")
	require.NoError(t, err)
	return append(text, '\n')
}
