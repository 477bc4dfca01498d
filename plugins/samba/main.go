// Package samba shares directories over SMB, with one smbd for each service.
package samba

import (
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Serve is the body of holdfast-driver-samba.
func Serve() { sdk.Serve(driver{}) }

type driver struct{}

func (driver) Describe() sdk.Description {
	return sdk.Description{
		Name: "samba", Version: "0.2.0", Help: "SMB shares.",
		Types: []sdk.Type{{
			Group: "share", Name: "samba", Aliases: []string{"smb"}, Stage: sdk.StageShare,
			Help:     "A share of an smbd that is the service's own, and listens on its addresses.",
			Keywords: keywords,
		}},
	}
}

// serverKeywords must be alike in all of a service's shares.
var serverKeywords = []string{"state_dir", "server_name", "workgroup", "global_options"}

var keywords = []keyword.Keyword{
	{Name: "path", Required: true, Example: "/srv/data", Help: "The directory to share."},
	{Name: "name", Example: "data", Help: "The share's name. By default, the last part of the path."},
	{Name: "comment", Live: true, Help: "What clients see in the list of shares."},
	{Name: "read_only", Kind: keyword.Bool, Default: "false", Live: true, Help: "Refuse all changes."},
	{Name: "guest_ok", Kind: keyword.Bool, Default: "false", Live: true, Help: "Admit clients without a password, as the user nobody."},
	{Name: "browseable", Kind: keyword.Bool, Default: "true", Live: true, Help: "Show the share in the list of shares."},
	{Name: "valid_users", Kind: keyword.Words, Live: true, Example: "backup @staff", Help: "The only users and @groups to admit."},
	{Name: "hosts_allow", Kind: keyword.List, Live: true, Example: "10.0.0.0/24", Help: "The only hosts and networks to admit."},
	{
		Name: "sync_writes", Kind: keyword.Bool, Default: "true", Live: true,
		Help: "Put each write on the disk before acknowledging it. SMB clients do not resend what a failed server lost.",
	},
	{
		Name: "options", Kind: keyword.Words, Live: true, Example: `"create mask=0660" "force group=staff"`,
		Help: "Further parameters of the share, as NAME=value words in the terms of smb.conf.",
	},
	{
		Name: "state_dir", Example: "/srv/data/.holdfast/samba",
		Help: "Where the server keeps its identity and passwords. By default, under .holdfast on the service's first writable disk.",
	},
	{
		Name: "server_name", Example: "FILES",
		Help: "The server's NetBIOS name, the same on every node. By default, the service's, cut to 15 characters.",
	},
	{Name: "workgroup", Default: "WORKGROUP", Help: "The server's workgroup."},
	{
		Name: "global_options", Kind: keyword.Words, Example: `"server min protocol=SMB3"`,
		Help: "Further parameters of the server, as NAME=value words in the terms of smb.conf.",
	},
}
