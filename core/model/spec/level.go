package spec

// Level is a feature level: a build's says which fields and keywords it knows, and a
// cluster's which of them may be used. A build drops the fields that it does not know
// when it rewrites a record, so nothing is used before every member knows it.
type Level int

// The feature levels. A release that adds to the stored records or to the keywords adds one.
const (
	// Level1 is that of 0.1.0, which states none.
	Level1 Level = 1
	// Level2 adds copies of data, identities of devices, and fabric fencing.
	Level2 Level = 2

	// BuildLevel is this build's.
	BuildLevel = Level2
)
