package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/report"
	accessv1 "github.com/holdfast-ha/holdfast/proto/holdfast/access/v1"
)

func tokenCommand() *cli.Command {
	return &cli.Command{Name: "token", Usage: "let people and programs use the network API", Subcommands: []*cli.Command{
		{
			Name: "create", Usage: "make a token and print it, this once", ArgsUsage: "NAME",
			Flags: commonFlags(
				&cli.StringFlag{Name: "role", Usage: "`ROLE` is read-only, operator, prioritizer, on-call or root"},
				&cli.StringFlag{Name: "expires", Usage: "end it after `DURATION`, such as 12h or 30d", DefaultText: "never"}),
			Action: offline(exactly(1), createToken),
		},
		{Name: "list", Usage: "list the tokens", Flags: commonFlags(), Action: online(exactly(0), listTokens)},
		{
			Name: "revoke", Usage: "end a token, and its open calls", ArgsUsage: "NAME",
			Flags: commonFlags(), Action: online(exactly(1), revokeToken),
		},
	}}
}

func authorityCommand() *cli.Command {
	type document struct {
		Certificate string `json:"certificate"`
	}
	return &cli.Command{
		Name: "ca", Usage: "print the certificate by which curl or a browser can trust the network API of every node", Flags: commonFlags(),
		Action: online(exactly(0), func(c *call) error {
			answer, err := c.access().GetAuthority(c.ctx, &accessv1.GetAuthorityRequest{})
			if err != nil {
				return err
			}
			return show(c, document{answer.GetCertificate()}, func(t *text, d document) { t.verbatim(d.Certificate) })
		}),
	}
}

func (c *call) access() accessv1.AccessServiceClient { return accessv1.NewAccessServiceClient(c.conn) }

func createToken(c *call) error {
	type document struct {
		Token string `json:"token"`
	}
	if _, err := access.ParseRole(c.String("role")); err != nil {
		return usageError("--role: " + err.Error())
	}
	if err := c.connect(); err != nil {
		return err
	}
	answer, err := c.access().CreateToken(c.ctx,
		&accessv1.CreateTokenRequest{Name: c.Args().First(), Role: c.String("role"), Expires: c.String("expires")})
	if err != nil {
		return err
	}
	return show(c, document{answer.GetToken()}, func(t *text, d document) { t.line("%s", d.Token) })
}

func listTokens(c *call) error {
	answer, err := c.access().ListTokens(c.ctx, &accessv1.ListTokensRequest{})
	if err != nil {
		return err
	}
	_, err = showAnswer(c, answer, func(t *text, list report.Tokens) {
		rows := [][]cell{cells(bold, "TOKEN", "ROLE", "BY", "CREATED", "EXPIRES")}
		for _, token := range list.Tokens {
			expires := cell{text: "never"}
			if token.Expired {
				expires = cell{localTime(token.Expires) + " (expired)", red}
			} else if !token.Expires.IsZero() {
				expires.text = localTime(token.Expires)
			}
			rows = append(rows, append(cells(plain, token.Name, token.Role, token.By, localTime(token.Created)), expires))
		}
		t.table(rows)
	})
	return err
}

func revokeToken(c *call) error {
	name := strings.ToLower(c.Args().First())
	if _, err := c.access().RevokeToken(c.ctx, &accessv1.RevokeTokenRequest{Name: name}); err != nil {
		return err
	}
	return c.done(name, "revoked")
}
