package store

import "github.com/hashicorp/consul/api"

// Client is for what lies outside the keys, such as the catalog.
func (c *Consul) Client() *api.Client { return c.client }

// Prefix is that of the cluster's keys, with its final slash.
func (c *Consul) Prefix() string { return c.prefix }
