package main

import (
	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func (d demo) failDatabaseOver() {
	if !sandbox.Privileged() || database.BinDir() == "" {
		d.t.Fatalf("-postgres needs root, and Debian's package postgresql")
	}
	say("A database: a floating address, a primary behind it, and a replica on each other node.")
	observer := d.Observe(lab.Address(dbIP), database.Primary)
	d.apply("db", "[DEFAULT]\nnodes = n1 n2 n3\norchestrate = ha\n\n"+database.Resources(dbIP, ""))
	d.show(d.Nodes()[0], "provision", "db")
	say("A client inserts a numbered row every 5 ms, and remembers those that are acknowledged.")
	writer := database.StartWriter(d.t, d.Lab, dbIP)
	settle := func() *lab.Node {
		database.Await(d.Lab, dbIP, database.Confirming, "2")
		primary := writer.Await()
		d.show(primary, "status", "db")
		writer.TakeGap()
		return primary
	}
	tell := func(old *lab.Node) {
		heir := writer.Await(d.Except(old)...)
		gap, count, lost := writer.TakeGap(), writer.Count(), writer.Lost()
		say("%s is the primary. Writes paused for %.2f s. Of %d acknowledged rows, %d are missing.", heir, gap.Seconds(), count, len(lost))
		if len(lost) > 0 {
			d.t.Fatalf("rows are lost: %v", lost)
		}
	}
	primary := settle()
	for range *rounds {
		say("Cutting the power of the primary, %s.", primary)
		primary.PowerOff()
		tell(primary)
		d.bringBack(primary)
		primary = settle()
	}
	say("A planned switchover.")
	d.show(primary, "switch", "db")
	tell(primary)
	settle()
	d.requireOneHolder(observer)
	if *shell {
		say("In the shell: psql -h %s -U postgres -c 'select count(*) from written'", dbIP)
	}
}
