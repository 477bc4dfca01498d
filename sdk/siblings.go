package sdk

import driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"

// Every call carries all of a resource's siblings, and a driver keeps them for as long as it watches the
// resource. A value that n resources inherit would be held n² times, so each text is sent only once a call.

// toProto returns a resource in the shortest form that the driver reads.
func (c Client) toProto(r Resource) *driverv1.Resource {
	m := resourceToProto(r)
	if c.packs.Load() {
		packSiblings(m)
	}
	return m
}

func packSiblings(m *driverv1.Resource) {
	positions := map[string]uint32{}
	positionOf := func(text string) uint32 {
		position, known := positions[text]
		if !known {
			position = uint32(len(m.SiblingTexts))
			positions[text], m.SiblingTexts = position, append(m.SiblingTexts, text)
		}
		return position
	}
	for _, sibling := range m.Siblings {
		sibling.PackedKeywords = make([]uint32, 0, 2*len(sibling.Keywords))
		for name, value := range sibling.Keywords {
			sibling.PackedKeywords = append(sibling.PackedKeywords, positionOf(name), positionOf(value))
		}
		sibling.Keywords, sibling.Places = nil, nil // a sibling's places are empty
	}
}

// unpackSiblings reads either form.
func unpackSiblings(m *driverv1.Resource) []Resource {
	if len(m.GetSiblings()) == 0 {
		return nil
	}
	texts, siblings := m.GetSiblingTexts(), make([]Resource, len(m.GetSiblings()))
	for i, message := range m.GetSiblings() {
		siblings[i] = resourceFromProto(message)
		packed := message.GetPackedKeywords()
		if len(packed) > 0 {
			siblings[i].Keywords = make(map[string]string, len(packed)/2)
		}
		for ; len(packed) >= 2 && int(max(packed[0], packed[1])) < len(texts); packed = packed[2:] {
			siblings[i].Keywords[texts[packed[0]]] = texts[packed[1]]
		}
	}
	return siblings
}
