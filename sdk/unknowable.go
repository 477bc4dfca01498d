package sdk

// Unknowable is the [Adoption] of a resource that has ended, where nothing would show whether something runs in its place.
// A thaw does not start it again, but a stop goes on.
const Unknowable Adoption = "unknowable"
