package report

// Results is what the commands on services and nodes print.
type Results struct {
	Results []Result `json:"results"`
}

// State is how far a command has got.
type State string

// The states of a command.
const (
	// Accepted commands are stored, and nobody waits for them.
	Accepted State = "accepted"
	Waiting  State = "waiting"
	Done     State = "done"
	Failed   State = "failed"
	// Superseded is only for an [Operation]. Its [Result] has failed.
	Superseded State = "superseded"
)

// Result is how a command on one service or node stands.
type Result struct {
	Name    string `json:"name"`
	State   State  `json:"state"`
	Message string `json:"message"`
	// Remedy is the command that would help.
	Remedy string `json:"remedy,omitempty"`
	// Operation is the id under which `holdfast operations` shows it. A refused command has none.
	Operation uint64 `json:"operation,omitempty"`
	// SupersededBy is the id of the operation that took its place, which makes it [Failed].
	SupersededBy uint64 `json:"superseded_by,omitempty"`
	// Snapshot is the id of the one that has been made, or is being made.
	Snapshot string `json:"snapshot,omitempty"`
	// Kills are the events of what its stops had to kill.
	Kills []Event `json:"kills,omitempty"`
}

// ResultOf is an operation as the command that began it prints it.
func ResultOf(operation Operation) Result {
	result := Result{
		Name: operation.Subject(), State: operation.State, Message: operation.Message, Remedy: operation.Remedy,
		Operation: operation.ID, SupersededBy: operation.SupersededBy, Snapshot: operation.Snapshot,
	}
	if result.State == Superseded {
		result.State = Failed
	}
	return result
}
