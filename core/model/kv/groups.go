package kv

import (
	"crypto/sha256"
	"encoding/hex"
)

// group is one of sixteen parts of the nodes, named by a hexadecimal digit. Its marks are
// written with each journal and notice, so that nobody has to read them all to find the new ones.
type group string

func groupOfNode(node string) group {
	sum := sha256.Sum256([]byte(node))
	return group(hex.EncodeToString(sum[:1])[:1])
}

func (g group) journals() Key { return Journals + Key(g) + "/" }
func (g group) mark() Key     { return Marks + Key(g) }

// group is that of a journal or its mark.
func (k Key) group() group {
	if k.Under(Marks) {
		return group(k.Leaf())
	}
	return group(k[len(Journals) : len(Journals)+1])
}

// JournalKey holds a [cluster.Journal].
func JournalKey(node string) Key { return groupOfNode(node).journals() + Key(node) }

// MarkKey holds a [cluster.Mark], for all journals of the node's group.
func MarkKey(node string) Key { return groupOfNode(node).mark() }

// NoticesBeside is the prefix of the notices of a node's group.
func NoticesBeside(node string) Key { return Notices + "groups/" + Key(groupOfNode(node)) + "/" }

// NoticeKey holds a [cluster.Notice].
func NoticeKey(node string) Key { return NoticesBeside(node) + Key(node) }

// NoticeMarkKey holds a copy of the last [cluster.Notice] of the node's group.
func NoticeMarkKey(node string) Key { return NoticeMarks + Key(groupOfNode(node)) }
