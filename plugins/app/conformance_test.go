package app

import (
	"testing"

	"github.com/holdfast-ha/holdfast/sdk/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Test(t, binary,
		conformance.Sample{Type: typeSimple, Keywords: values{"start": "sleep 600"}},
		conformance.Sample{Type: typeForking, Keywords: values{"start": "sh -c 'sleep 600 &'"}})
}
