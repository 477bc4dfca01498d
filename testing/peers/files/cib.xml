{{define "primitive" -}}
<primitive id="{{.ID}}" class="{{.Agent.Class}}"{{with .Agent.Provider}} provider="{{.}}"{{end}} type="{{.Agent.Type}}">
  <instance_attributes id="{{.ID}}-params">
  {{- range $name, $value := .Params}}
    <nvpair id="{{$.ID}}-{{$name}}" name="{{$name}}" value="{{html $value}}"/>
  {{- end}}
  </instance_attributes>
  {{- with .Monitor}}
  <operations><op id="{{$.ID}}-monitor" name="monitor" interval="{{.Seconds}}s" timeout="20s"/></operations>
  {{- end}}
</primitive>
{{end -}}

<cib validate-with="pacemaker-3.9" admin_epoch="0" epoch="1" num_updates="0">
<configuration>
<crm_config>
  <cluster_property_set id="cib-bootstrap-options">
    <nvpair id="fence-reaction" name="fence-reaction" value="stop"/>
    <nvpair id="stonith-action" name="stonith-action" value="off"/>
    <nvpair id="dc-deadtime" name="dc-deadtime" value="1s"/>
    <nvpair id="startup-fencing" name="startup-fencing" value="false"/>
    {{- if .Hasty}}
    <nvpair id="load-threshold" name="load-threshold" value="0%"/>
    {{- end}}
  </cluster_property_set>
</crm_config>
<nodes>
{{- range .Nodes}}
  <node id="{{.ID}}" uname="{{.Name}}"/>
{{- end}}
</nodes>
<resources>
{{range .Fences}}{{template "primitive" .}}{{end}}
{{- range .Primitives}}{{template "primitive" .}}{{end}}
{{- range .Groups}}<group id="{{.ID}}">
{{range .Members}}{{template "primitive" .}}{{end}}</group>
{{end -}}
{{- range .Promotables}}<clone id="{{.ID}}-clone">
  <meta_attributes id="{{.ID}}-meta">
    <nvpair id="{{.ID}}-promotable" name="promotable" value="true"/>
    <nvpair id="{{.ID}}-notify" name="notify" value="true"/>
  </meta_attributes>
{{template "primitive" .Primitive}}</clone>
{{end -}}
</resources>
<constraints>
{{- range .Promotables}}
  <rsc_colocation id="with-{{.ID}}" score="INFINITY" rsc="{{.Follower}}" with-rsc="{{.ID}}-clone" with-rsc-role="Promoted"/>
  <rsc_order id="after-{{.ID}}" first="{{.ID}}-clone" first-action="promote" then="{{.Follower}}" then-action="start"/>
{{- end}}
</constraints>
<rsc_defaults>
  <meta_attributes id="defaults"><nvpair id="stickiness" name="resource-stickiness" value="100"/></meta_attributes>
</rsc_defaults>
</configuration>
<status/>
</cib>
