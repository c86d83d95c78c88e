package main

type versionCmd struct{ outputFlags }

func (c *versionCmd) Run(in invocation) error { return c.console(in).Version() }
