package kv

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

// shard is one of sixteen parts of the nodes, named by a hexadecimal digit. Its versions are
// written with each change log and member change, so that nobody has to read them all to find the new ones.
type shard string

func shardOfNode(node string) shard {
	sum := sha256.Sum256([]byte(node))
	return shard(hex.EncodeToString(sum[:1])[:1])
}

func (g shard) changeLogs() Key { return ChangeLogs + Key(g) + "/" }
func (g shard) version() Key    { return ShardVersions + Key(g) }

// shard is that of a change log or its shard version.
func (k Key) shard() shard {
	if k.Under(ShardVersions) {
		return shard(k.Leaf())
	}
	return shard(k[len(ChangeLogs) : len(ChangeLogs)+1])
}

// ChangeLogKey holds a [cluster.ChangeLog].
func ChangeLogKey(node string) Key { return shardOfNode(node).changeLogs() + Key(node) }

// ShardVersionKey holds a [cluster.ShardVersion], for all change logs of the node's shard.
func ShardVersionKey(node string) Key { return shardOfNode(node).version() }

// MemberChangesBeside is the prefix of the member changes of a node's shard.
func MemberChangesBeside(node string) Key {
	return MemberChanges + "groups/" + Key(shardOfNode(node)) + "/"
}

// MemberChangeKey holds a [cluster.MemberChange].
func MemberChangeKey(node string) Key { return MemberChangesBeside(node) + Key(node) }

// MemberShardVersionKey holds a copy of the last [cluster.MemberChange] of the node's shard.
func MemberShardVersionKey(node string) Key { return MemberShardVersions + Key(shardOfNode(node)) }

// Shards says which shards have changed since they were last read whole. They are by the prefix of their keys.
type Shards map[Key]shardIndexes

// shardIndexes are those of a shard's version, and of the newest key in a read of the whole shard.
type shardIndexes struct{ version, listed uint64 }

// SawVersion takes the index of a shard's version, and reports whether it is new.
func (s Shards) SawVersion(prefix Key, index uint64) bool {
	known := s[prefix]
	s[prefix] = shardIndexes{max(known.version, index), known.listed}
	return index > known.version
}

// SawListed takes an index up to which a shard has been read whole.
func (s Shards) SawListed(prefix Key, index uint64) {
	s[prefix] = shardIndexes{s[prefix].version, max(s[prefix].listed, index)}
}

// Behind reports whether a shard is to be read. Its version names one writer, and may have replaced that of another.
func (s Shards) Behind(prefix Key) bool { return s[prefix].version > s[prefix].listed }

// Unlisted returns the prefixes of the shards that are to be read.
func (s Shards) Unlisted() (prefixes []Key) {
	for prefix := range s {
		if s.Behind(prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	slices.Sort(prefixes)
	return prefixes
}
