package sdk

// InfoProcessGroup is the fact by which an [Informer] names a cgroup of another manager's that holds the
// resource's programs and nothing else. A snapshot freezes it, as it does the groups among the cuts.
const InfoProcessGroup = "process_group"
