package wire

// Kinds returns the values that ErrorHeader can have.
func Kinds() (names []string) {
	for _, kind := range kinds {
		names = append(names, kind.name)
	}
	return names
}
