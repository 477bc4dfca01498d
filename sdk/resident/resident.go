// Package resident keeps a daemon's resident memory to what it goes on using.
package resident

import "time"

// StartUp is how long a daemon takes to get to its usual work.
const StartUp = time.Second
